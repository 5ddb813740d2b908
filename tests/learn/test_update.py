import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import TINY, config_of, quick, trainer_of

from rlpipe.errors import UserError
from rlpipe.learn.networks import Mlp, elu, mlp_critic
from rlpipe.learn.ppo.loss import Batch, Objective, Samples, imitation_loss, ppo_loss
from rlpipe.learn.ppo.policy import Networks, kl_divergence
from rlpipe.learn.ppo.samples import draw_members, into_groups, take_members
from rlpipe.learn.ppo.update import Learner, Schedule, clip_gradient, learning_rate
from rlpipe.training.programs import seed_key

PPO = config_of("ppo.entropy=0.005", "ppo.target_kl=0.015", "ppo.minibatches=8", "ppo.epochs=4").ppo


def loss_of(**settings):
    networks, obs = Networks(Mlp(1, (4,)), mlp_critic((4,))), jnp.zeros((1, 3, 2))
    params = networks.init(jax.random.key(0), obs[0], obs[0], std=1.0)  # mean 0 and value 0 here
    action, yes = jnp.array([[[0.5], [1.0], [9.0]]]), jnp.array([[True, True, False]])
    old_log_prob = stats.norm.logpdf(action[..., 0]) - np.log([2, 0.9, 1])
    samples = Samples(
        *(obs, obs, jnp.zeros((1, 3, 0)), ~yes, yes, yes, action, 0 * action, old_log_prob),
        advantage=jnp.array([[1.0, -1.0, 50.0]]),
        target=jnp.array([[1.0, 3.0, 50.0]]),
        old_value=jnp.array([[-2.0, 0.1, 0.0]]),
        groups={},
    )
    objective = Objective(networks, PPO.model_copy(update=settings))
    return ppo_loss(params, samples, params["log_std"], objective)


def test_the_loss_by_hand():
    total, parts = loss_of()
    assert parts["loss/policy"] == pytest.approx(-(1.2 - 0.9) / 2, abs=1e-6)
    assert (parts["loss/value"], parts["ppo/clip_fraction"], parts["ppo/kl"]) == (5, 0.5, 0)
    assert total == pytest.approx(-0.15 + 5 - 0.005 * stats.norm.entropy(), abs=1e-6)


def test_a_clipped_value_is_judged_by_the_worse_of_its_two_errors():
    """The first value has moved by 2 towards its target, but only 0.5 of that counts."""
    assert loss_of(value_clip=0.5)[1]["loss/value"] == pytest.approx((2.5**2 + 3**2) / 2)


def test_advantages_can_be_normalised_in_each_minibatch():
    """The two valid ones are 1 and -1, whose std is 1; the faulty one of 50 must not count."""
    parts = loss_of(normalize_advantages="minibatch")[1]
    assert parts["loss/policy"] == pytest.approx(-0.15, abs=1e-6)


@pytest.mark.parametrize(
    ("mode", "wanted"), [("separate", [0.3, 0.4, 1]), ("joint", np.divide([0.3, 0.4, 1.2], 1.3))]
)
def test_one_gradient_clip_or_two(mode, wanted):
    grads = {"actor": jnp.float32(0.3), "log_std": jnp.float32(0.4), "critic": jnp.float32(1.2)}
    clipped = clip_gradient(grads, PPO.model_copy(update={"grad_clip": mode}))
    assert [clipped[name] for name in grads] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("groups", "message"),
    [({}, "no observation group 'demo'"), ({"demo": np.zeros((1, 2, 3))}, "has 3 numbers")],
)
def test_a_group_to_imitate_that_does_not_fit_is_refused(groups, message):
    batch = Batch(*[None] * 4, np.zeros((1, 2, 1)), *[None] * 4, groups)
    with pytest.raises(UserError, match=message):
        imitation_loss(batch, "demo")


@pytest.mark.parametrize(
    ("init", "hidden_std", "output_std"),
    [("lecun", 1, 0.01), ("orthogonal", 2**0.5, 0.01), ("torch", 3**-0.5, 3**-0.5)],
)
def test_the_spread_of_the_first_weights(init, hidden_std, output_std):
    actor, obs = Mlp(64, (64,), weight_init=init), jnp.zeros((1, 64))
    layers = quick(actor.init)(jax.random.key(0), obs[:, :0], obs)["params"]["trunk"]
    found = [8 * layers[name]["kernel"].std() for name in ("Dense_0", "Dense_1")]
    assert found == pytest.approx([hidden_std, output_std], rel=0.05)


@pytest.mark.parametrize(
    ("activation", "wanted"),
    [("elu", np.exp(-1) - 1), ("relu", 0), ("tanh", np.tanh(-1)), ("silu", -1 / (1 + np.e))],
)
def test_activations(activation, wanted):
    layer = {"kernel": np.ones((1, 1)), "bias": np.zeros(1)}
    params = {"params": {"Dense_0": layer, "Dense_1": layer}}
    value = mlp_critic((1,), activation).apply(params, -np.ones((1, 1)))
    assert value.item() == pytest.approx(wanted, abs=1e-6)


def test_elu_and_its_slope():
    x = jnp.linspace(-5, 5, 41)
    for ours, theirs in zip(
        *(jax.vmap(jax.value_and_grad(f))(x) for f in (elu, jax.nn.elu)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "gain", "kl", "rate"),
    [
        ("adaptive", 1, 0.1, 1e-3 / 1.5),
        ("adaptive", 1, 0.015, 1e-3),
        ("adaptive", 1, 0.001, 1.5e-3),
        ("adaptive", 3, 0, 3e-3),
        ("linear", 1, 0.1, 0.25e-3),
        ("constant", 1, 0.1, 1e-3),
    ],
)
def test_learning_rates(schedule, gain, kl, rate):
    learner, config = (
        Learner({}, None, {}, gain, 1, None),
        PPO.model_copy(update={"schedule": schedule}),
    )
    assert learning_rate(learner, kl, Schedule(1e-3, 0.25), config)[1] == pytest.approx(rate)


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [False, True])
def test_an_epoch_uses_every_sample_once(recurrent):
    ids = jnp.arange(6 * 16).reshape(6, 16)
    grouped = into_groups(Samples(*[ids] * 12, {}), PPO.minibatches, recurrent)
    order = draw_members(jax.random.key(0), grouped.action.shape[1], PPO)
    batches = [np.asarray(take_members(grouped, members).action) for members in order[:9]]
    assert sorted(np.ravel(batches[:8])) == list(range(96))
    assert (batches[0] != batches[8]).any()
    if recurrent:
        assert (np.diff(batches[0], axis=0) == 16).all()


@pytest.mark.slow
def test_long_stretches_without_reward_stay_finite_and_steps_pass_2_to_the_32():
    trainer = trainer_of(
        *TINY,
        "task.rewards.upright.weight=0",
        "ppo.entropy=0.05",
        "+task.curriculum.late={_target_:rlpipe.env.curricula.by_steps,key:task.observations.actor.position.noise,"
        f"start:0,end:1,after:{2**32},until:{2**32 + 51_200}}}",
        "+task.curriculum.good={_target_:rlpipe.env.curricula.by_performance,key:task.observations.actor.velocity.noise,"
        "start:0,end:1,metric:reward/total,below:1,rate:0.25}",
    )

    def iterate(state, _):
        experience, rollout, seen = trainer.collect(state.learner, state.experience)
        learner, learnt = trainer.learn(state.learner, rollout, trainer.schedule(0))
        noise = jnp.abs(rollout.obs["actor"] - rollout.obs["critic"])[..., 3:].max()
        return state.replace(learner=learner, experience=experience), seen | learnt | {
            "noise": noise
        }

    def train():
        state = trainer.start(seed_key(0))
        experience = state.experience.replace(steps=np.uint32([0, 2**32 - 25_600]))
        return jax.lax.scan(iterate, state.replace(experience=experience), length=400)

    state, metrics = quick(train)()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert not metrics["guard/rejected_update"].any()
    assert (
        metrics["ppo/lr"].max() <= 3.001e-3
        and 0.02 <= metrics["policy/std"].min() < metrics["policy/std"].max() <= 3.001
    )
    assert state.experience.steps.tolist() == [1, 25_600]
    assert state.experience.env.shared.levels["late"] == pytest.approx(0.5, abs=0.01)
    assert metrics["curriculum/good"][:6].tolist() == [0, 0.25, 0.5, 0.75, 1, 1]
    np.testing.assert_allclose(metrics["noise"][:6], metrics["curriculum/good"][:6], atol=0.05)


def test_the_adaptive_rate_never_passes_max_lr():
    learner = Learner({}, None, {}, lr_gain=1.0, lr_cut=1.0, key=None)
    config = config_of("ppo.max_lr=1e-4").ppo
    assert learning_rate(learner, 0.0, Schedule(1e-3, 1.0), config)[1] == pytest.approx(1e-4)


def one_update(*overrides, reward_scale=1):
    trainer = trainer_of(*TINY, *overrides)

    def iterate():
        state = trainer.start(seed_key(0))
        rollout = trainer.collect(state.learner, state.experience)[1]
        rollout = rollout.replace(reward=reward_scale * rollout.reward)
        return state.learner, *trainer.learn(state.learner, rollout, trainer.schedule(0))

    return jax.device_get(quick(iterate)())


@pytest.mark.slow
def test_the_first_minibatchs_kl_of_zero_does_not_raise_the_rate():
    """Of two steps, only the second knows what the rate does: here, far too much."""
    _, after, metrics = one_update("ppo.epochs=1", "ppo.target_kl=1e-9")
    assert after.lr_gain == pytest.approx(1 / 1.5)
    assert metrics["ppo/lr"] == pytest.approx((1e-3 + 1e-3 / 1.5) / 2)


@pytest.mark.slow
def test_a_large_value_loss_does_not_starve_the_actor():
    """Adam's first moment after one step is a tenth of the clipped gradient."""
    single = ("ppo.epochs=1", "ppo.minibatches=1", "ppo.max_grad_norm=0.01")
    _, after, metrics = one_update(*single, reward_scale=1e4)
    moments = after.optimizer.mu
    assert metrics["loss/value"] > 100
    for part in ([moments["actor"], moments["log_std"]], moments["critic"]):
        norm = np.linalg.norm(np.hstack([leaf.ravel() for leaf in jax.tree.leaves(part)]))
        assert norm == pytest.approx(0.1 * 0.01, rel=1e-3)


def test_the_kl_between_two_policies():
    rng = np.random.default_rng(0)
    (old_mean, mean), (old_log_std, log_std) = rng.normal(size=(2, 2, 3)) / 2
    old, new = stats.norm(old_mean, np.exp(old_log_std)), stats.norm(mean, np.exp(log_std))
    grid = np.linspace(-20, 20, 40_001)[:, None]
    expected = np.trapezoid(old.pdf(grid) * (old.logpdf(grid) - new.logpdf(grid)), grid, axis=0)
    found = kl_divergence(old_mean, old_log_std, mean, log_std)
    assert found == pytest.approx(expected.sum(), rel=1e-5) and found > 0.1


@pytest.mark.slow
def test_a_critic_a_group_to_imitate_and_a_loss_term_of_the_users_own():
    before, after, metrics = one_update(
        *("network.critic._target_=user_terms.WideCritic", "+network.critic.width=7"),
        "ppo.losses.pull={_target_:user_terms.pull_towards,weight:100,target:2}",
        "+task.observations.demo.one._target_=rlpipe.env.rewards.alive",
        "ppo.losses.copy={_target_:rlpipe.learn.ppo.loss.imitation_loss,group:demo,weight:9}",
        "schedules.ppo.losses.copy.weight={steps:[0,1000],values:[1.5,0]}",
        *("ppo.epochs=1", "ppo.minibatches=1"),
    )
    assert after.params["critic"]["wide"]["kernel"].shape == (5, 7)
    assert metrics["loss/pull"] == pytest.approx(100 * 2**2, rel=0.02)  # the mean starts near 0
    assert metrics["loss/copy"] == pytest.approx(1.5 * 1**2, rel=0.04)
    biases = [learner.params["actor"]["trunk"]["Dense_2"]["bias"] for learner in (before, after)]
    assert biases[1] - biases[0] == pytest.approx(1e-3, rel=1e-3)  # one step of Adam, towards 2


@pytest.mark.slow
def test_normalised_values_leave_the_critic_a_small_loss_whatever_the_rewards_scale():
    switches = ("ppo.normalize_values=true", "ppo.normalize_obs=false", "ppo.epochs=1")
    _, after, metrics = one_update(*switches, reward_scale=1e4)
    returns, obs = after.normalizers["returns"], after.normalizers["actor"]
    assert returns.std > 10 and metrics["loss/value"] < 100
    assert obs(np.full(5, 42.0)).tolist() == [42] * 5

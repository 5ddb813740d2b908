import jax
import numpy as np
import pytest
from support import TINY, config_of, quick, trainer_of

from rlpipe.errors import UserError
from rlpipe.learn.hooks import hooks_of
from rlpipe.learn.ppo.equivariance import mirrored, symmetrized
from rlpipe.prepare.folder import prepare
from rlpipe.runs.folder import RunFolder
from rlpipe.training.programs import seed_key

WALKING = [
    "task=walking",
    *TINY[1:],
    "network.actor_layers=[16,7]",
    "ppo.init_std=0.1",
    "ppo.min_std=0.2",
]


@pytest.fixture(scope="module")
def trained():
    trainer = trainer_of(*WALKING)

    def iteration():
        state = trainer.start(seed_key(0))
        rollout = trainer.collect(state.learner, state.experience)[1]
        return state.learner, trainer.learn(state.learner, rollout, trainer.schedule(0))[0], rollout

    return trainer.algorithm, *quick(iteration)()


def test_a_mirrored_state_gets_the_mirrored_action_and_the_same_value(trained):
    ppo, first, learnt, rollout = trained
    actor, critic, joints = map(ppo.spec.mirror, ("actor", "critic", "action"))
    seen, known = rollout.obs["actor"][-1], rollout.obs["critic"]

    def act(learner, obs):
        return ppo.apply(ppo.policy(learner), np.zeros((len(obs), 0)), obs)[0]

    def value(learner, obs):
        return ppo.networks.value(learner.params["critic"], learner.normalizers["critic"](obs))

    assert ppo.mirrors() is None, "no sample is mirrored"
    assert np.abs(act(learnt, seen) - act(first, seen)).max() > 1e-3
    for learner in (first, learnt):
        action, log_std = act(learner, seen), learner.params["log_std"]
        assert np.abs(action - mirrored(action, joints)).max() > 1e-3
        image = act(learner, mirrored(seen, actor))
        np.testing.assert_allclose(image, mirrored(action, joints), atol=1e-5)
        values = value(learner, known), value(learner, mirrored(known, critic))
        np.testing.assert_allclose(*values, atol=1e-5)
        np.testing.assert_array_equal(log_std, log_std[joints[0]])


def test_a_first_std_below_the_task_s_floor_is_kept(trained):
    ppo, _, learnt, _ = trained
    assert ppo.settings.min_std > 0.15
    np.testing.assert_allclose(np.exp(learnt.params["log_std"]), 0.1, rtol=0.1)


def test_the_tied_gradient_is_that_of_the_samples_together_with_their_images(trained):
    ppo, _, learner, rollout = trained
    tied, obs = ppo.objective.tied, rollout.obs["actor"][-1]
    wanted = rollout.action[-1]

    def gradient(obs, wanted):
        def loss(params):
            policy = learner.policy.replace(actor=params["actor"])
            return ((ppo.apply(policy, obs[:, :0], obs)[0] - wanted) ** 2).mean()

        return jax.grad(loss)(learner.params)

    both = gradient(
        np.concatenate([obs, mirrored(obs, tied["actor"])]),
        np.concatenate([wanted, mirrored(wanted, tied["action"])]),
    )
    ours = symmetrized(gradient(obs, wanted), tied)
    for one, other in zip(*map(jax.tree.leaves, (ours, both)), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-5)


def test_a_warm_start_from_tied_weights_acts_as_its_parent(trained):
    ppo, first, learnt, rollout = trained
    seen = rollout.obs["actor"][-1]
    child, parent, fresh = (
        ppo.apply(ppo.policy(learner), seen[:, :0], seen)[0]
        for learner in (hooks_of(ppo).warm_start(first, ppo, learnt), learnt, first)
    )
    np.testing.assert_allclose(child, parent, atol=1e-6)
    assert np.abs(child - fresh).max() > 1e-3


def test_weights_that_are_not_symmetric_are_never_tied(trained, tmp_path):
    ppo, first, *_ = trained
    plain = [*WALKING, "device=cpu", "ppo.equivariant=false"]
    with pytest.raises(UserError, match=r"init_from: .* Set ppo\.equivariant=false"):
        hooks_of(ppo).warm_start(first, trainer_of(*plain).algorithm, first)
    run = RunFolder(tmp_path)
    prepare(config_of(*plain), run)
    run.metrics_file.write_text('{"step": 64}\n')
    assert prepare(config_of(*plain[:-1]), run).ppo.equivariant is False
    with pytest.raises(UserError, match="not equivariant, and cannot become so"):
        prepare(config_of(*plain[:-1], "ppo.equivariant=true", "accept_changes=true"), run)

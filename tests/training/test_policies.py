"""Exports, warm starts and opponents, with random weights."""

import jax
import numpy as np
import onnxruntime
import pytest
from support import TINY, plan_of, quick, trainer_of

from rlpipe.env.self_play.league import League
from rlpipe.errors import UserError
from rlpipe.evaluate.policies import Policy, interface
from rlpipe.export.bundle import export
from rlpipe.runs import checkpoints
from rlpipe.training.programs import seed_key
from rlpipe.training.warm_start import warm_start
from rlpipe.trees import to_arrays


def lively(trainer, seed=0):
    """A fresh state whose weights and normaliser are far from their bland first values."""
    state, rng = jax.device_get(quick(trainer.start)(seed_key(seed))), np.random.default_rng(seed)

    def shaken(leaf):
        return (
            leaf + rng.uniform(0, 0.2, leaf.shape).astype(np.float32) - 0.1
            if leaf.dtype == np.float32
            else leaf
        )

    params, normalizers = jax.tree.map(shaken, (state.learner.params, state.learner.normalizers))
    return state.replace(learner=state.learner.replace(params=params, normalizers=normalizers))


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [
        ["network=gru", "task.observations.actor.velocity.history=3"],
        ["network.actor._target_=user_terms.Normed"],
        ["network.actor._target_=user_terms.FlaxGru"],
    ],
)
def test_the_onnx_policy_acts_as_the_trained_one_over_whole_episodes(tmp_path, network):
    overrides = (*TINY, "ppo.rollout_steps=40", "task.action_clip=100", *network)
    trainer = trainer_of(*overrides)
    state = lively(trainer)
    rollout = jax.device_get(quick(trainer.collect)(state.learner, state.experience)[1])
    policy = Policy(trainer.algorithm, state.learner.policy, 100)
    export(trainer.env, policy, 0, plan_of(*overrides)[1], tmp_path / "export")
    session = onnxruntime.InferenceSession(tmp_path / "export/policy.onnx")
    blank = {
        i.name: np.zeros(i.shape, np.float32) for i in session.get_inputs() if i.name == "carry"
    }
    carry = blank
    for raw, mean, done in zip(
        rollout.obs["critic"][:, :1], rollout.extras["mean"][:, :1], rollout.done[:, 0], strict=True
    ):
        action, ctrl, *after = session.run(
            None, {"position": raw[:, :3], "velocity": raw[:, 3:], **carry}
        )
        np.testing.assert_allclose([action, ctrl], [mean, mean], atol=1e-5)
        carry = blank if done else dict(zip(blank, after, strict=True))
    assert rollout.done[:, 0].any() and np.ptp(rollout.extras["mean"]) > 0.01


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    trainer, path = trainer_of(*TINY), tmp_path_factory.mktemp("parent") / "1"
    state = lively(trainer)
    checkpoints.write(
        path,
        1,
        to_arrays(state),
        {"interface": interface(trainer.env.spec), "config": plan_of(*TINY)[0].to_dict()},
    )
    return trainer, state.learner, checkpoints.Checkpoint.verified(path)


@pytest.mark.slow
def test_a_warm_start_matches_terms_by_name_and_new_ones_have_no_influence(parent):
    old, learner, checkpoint = parent
    new = trainer_of(
        *TINY,
        "task.observations.actor.position.history=2",
        "+task.observations.actor.clock={_target_:user_terms.clock}",
    )
    started = warm_start(new, lively(new, seed=1).learner, checkpoint, "parent")
    obs, carry = np.random.default_rng(0).normal(size=(5, 9)).astype(np.float32), np.zeros((5, 0))
    expected = old.algorithm.networks.act(learner.policy, carry, obs[:, 3:8])[1]
    np.testing.assert_allclose(
        new.algorithm.networks.act(started.policy, carry, obs)[1], expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("task.observations.actor.velocity._target_=user_terms.clock", "'velocity' had 2 numbers"),
        ("ppo.normalize_values=true", "ppo.normalize_values=False"),
        ("network.actor_layers=[32]", r"actor_layers \[64, 64\].*actor_layers \[32\]"),
    ],
)
def test_a_true_mismatch_is_explained(parent, change, message):
    new = trainer_of(*TINY, change)
    with pytest.raises(UserError, match=message):
        warm_start(new, lively(new).learner, parent[2], "parent")


@pytest.mark.parametrize(("kind", "rows"), [("shared", 32), ("scripted", 16), ("league", 16)])
@pytest.mark.slow
def test_only_learning_agents_give_samples_and_opponents_stay_frozen(kind, rows):
    trainer = trainer_of(
        "task=sumo", *TINY[1:], f"task.opponent.kind={kind}", "task.opponent.scripted_share=0"
    )
    state = jax.device_get(quick(trainer.start)(seed_key(0)))
    learner = state.learner.replace(
        params=jax.tree.map(lambda leaf: leaf + 0.05, state.learner.params)
    )
    experience, rollout, metrics = quick(trainer.collect)(learner, state.experience)
    assert rollout.action.shape == (8, rows, 2)
    headline = trainer.env.names.headline
    assert headline is None if kind == "shared" else headline in metrics
    before, after = (to_arrays(e.env.shared.extra) for e in (state.experience, experience))
    assert bool(before) == (kind == "league")
    for name in (name for name in before if name.startswith("members.actor")):
        np.testing.assert_array_equal(after[name], before[name])
        assert (after[name] != to_arrays(learner.policy, "members.")[name]).all()
    rival = np.abs(experience.env.worlds.state.agents[1].action).max(axis=1)
    if kind == "league":  # still the first policy, which hardly moves
        assert rival.max() < 0.05
    elif kind == "scripted":
        np.testing.assert_allclose(rival, 1, atol=1e-3)
    else:
        np.testing.assert_allclose(rollout.reward[:, ::2], -rollout.reward[:, 1::2])


@pytest.mark.slow
def test_the_league_grows_only_when_the_learner_wins(parent):
    config = plan_of("task=sumo", "task.opponent.promote_every=2")[0].task.opponent
    first = parent[1].policy
    learner, league = first.replace(log_std=first.log_std + 1), League.of(first, 3)
    for wins, joined in [(10, 1), (1, 1), (10, 2), (10, 2), (10, 3)]:
        league = league.after(wins, 10, learner, config)
        assert league.joined == joined
    np.testing.assert_allclose(league.playing().log_std[:, 0] - first.log_std, [0, 1, 1], atol=1e-6)

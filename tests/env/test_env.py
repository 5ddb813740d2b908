import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import env_of, play, quick

from rlpipe.env import events
from rlpipe.env.task import actuation
from rlpipe.errors import UserError

FIVE_STEPS = ("task=cartpole", "task.episode_s=0.2")


def run(env, steps, action=0.0):
    """The worlds before each step, what was seen in them, and what followed."""
    before, after = play(env, steps, action)
    return before.worlds.state, before.obs, after


@pytest.mark.slow
def test_each_episode_starts_afresh_and_a_time_out_shows_its_true_end():
    env = env_of(
        *FIVE_STEPS,
        "+task.commands.goal={_target_:user_terms.random_number}",
        "+task.events.count={_target_:user_terms.count_steps,mode:step}",
        "+task.observations.critic.count={_target_:user_terms.counted}",
        "+task.events.once={_target_:rlpipe.env.events.randomize,mode:startup,field:body_mass,range:[0.5,2]}",
        "+task.events.each={_target_:rlpipe.env.events.randomize,mode:reset,field:body_mass,range:[1,1.01]}",
        "+task.rewards.one={_target_:user_terms.constant,value:1,weight:3}",
        "task.rewards.upright=null",
    )
    state, seen, outcome = run(env, 101, action=0.5)
    assert outcome.done[:10, 0].tolist() == [False] * 4 + [True] + [False] * 4 + [True]
    assert not outcome.terminated.any()
    assert seen["critic"][:7, 0, -1].tolist() == [0, 1, 2, 3, 4, 0, 1]
    assert outcome.final_obs["critic"][4, 0, -1] == 5
    np.testing.assert_allclose(outcome.info.episode_return[4::5], 5 * 3 * 0.04, rtol=1e-6)
    starts, goals = state.qpos[::5], state.agents[0].commands["goal"]
    assert len(np.unique(starts[..., 0])) == len(np.unique(goals)) == 21 * 4
    assert not state.agents[0].action[::5].any() and state.agents[0].action[1].all()
    masses = state.fields["body_mass"][::5, :, 1]
    assert np.ptp(masses[0]) > 0.1  # drawn per world at start-up
    assert len(np.unique(masses[:, 0])) == 21  # ... and again at each reset, without piling up
    assert (masses.max(axis=0) / masses.min(axis=0)).max() < 1.0101


def test_a_termination_is_told_from_a_time_out():
    env = env_of(*FIVE_STEPS, "+task.terminations.early={_target_:user_terms.after,steps:3}")
    outcome = run(env, 3)[2]
    assert outcome.terminated[:, 0].tolist() == outcome.done[:, 0].tolist() == [0, 0, 1]
    assert dict(zip(env.names.causes, outcome.info.causes[2, 0], strict=True)) == {
        "early": 1,
        "time_out": 0,
    }


@pytest.mark.slow
def test_noise_delay_and_history_touch_only_the_actor():
    env = env_of(
        *FIVE_STEPS,
        "task.observations.actor.position=null",
        "task.observations.actor.velocity.noise=0.5",
        "+task.observations.actor.late={_target_:user_terms.clock,delay:[2,2]}",
        "+task.observations.actor.past={_target_:user_terms.clock,history:3}",
        worlds=32,
    )
    state, seen, _ = run(env, 7)
    np.testing.assert_array_equal(seen["critic"][..., :2], state.qvel)
    assert 0.45 < np.abs(seen["actor"][..., :2] - state.qvel).max() <= 0.5001
    assert seen["actor"][:, 0, 2].tolist() == [0, 0, 0, 1, 2, 0, 0]
    assert seen["actor"][[1, 4, 6], 0, 3:].tolist() == [[0, 0, 1], [2, 3, 4], [0, 0, 1]]


def test_a_faulty_world_is_reset_and_named():
    env = env_of(
        "task=cartpole",
        "+task.events.mark={_target_:user_terms.mark,mode:startup,share:0.5}",
        "+task.rewards.root={_target_:user_terms.nan_root,weight:1}",
        worlds=8,
    )
    state, _, outcome = run(env, 7)
    marked = state.fields["geom_friction"][0, :, 0, 0] == 7
    assert 0 < marked.sum() < 8
    np.testing.assert_array_equal(outcome.done[4], marked)
    assert {env.names.quantities[i] for i in outcome.info.fault.quantity[4, marked]} == {
        "task.rewards.root"
    }
    assert np.isfinite(outcome.reward).all() and not state.age[5, marked].any()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("{_target_:nowhere.term,weight:1}", "does not import"),
        ("{_target_:user_terms.stay_tall,weight:1,hieght:1}", "Did you mean height"),
        ("{_target_:user_terms.wrong_shape,weight:1}", "one number"),
        (
            "{_target_:user_terms.raises,weight:1}",
            r"no_such_thing.*user_terms\.py, line.*\n(.*\n)+ +return state\.no_such_thing",
        ),
    ],
)
def test_a_broken_term_is_named(term, message):
    with pytest.raises(UserError, match=rf"task\.rewards\.mine.*{message}"):
        run(env_of("task=cartpole", f"+task.rewards.mine={term}"), 1)


@pytest.mark.slow
def test_latency_and_dropped_commands():
    def ctrls(*overrides):
        env = env_of("task=cartpole", *overrides)
        state, key = env.task.blank(), jax.random.key(0)
        state = state.replace(
            agents=(actuation.draw_imperfections(state.agent, key, env.task.config, {}),)
        )
        for action in (0.2, 0.4, 5.0, 0.0):
            state = actuation.send(state, jnp.array([action]), key, env.task.config, {})
            yield float(actuation.controls(state, env.task.actions)[0])

    assert list(ctrls()) == pytest.approx([0.2, 0.4, 1, 0])
    assert list(ctrls("task.actuation.latency=[0.06,0.06]")) == pytest.approx([0, 0.1, 0.3, 0.7])
    assert list(ctrls("task.actuation.drop_share=1")) == [0, 0, 0, 0]


@pytest.mark.slow
def test_realistic_motors():
    env = env_of("task=walking", "realism=hardware")
    state, key = env.task.blank(), jax.random.key(0)
    moving = state.with_physics(qvel=state.qvel.at[6].set(15))
    limits = events.torque_speed_limit(moving, key, no_load_speed=30).field("actuator_forcerange")
    assert limits[:2].tolist() == [[-24, 12], [-24, 24]]
    tuned = events.randomize_gains(state, key, kp=[2, 2], kd=[0.5, 0.5])
    _, stiffness, damping = env.scene.model.actuator_biasprm[0, :3]
    assert tuned.field("actuator_gainprm")[0, 0] == pytest.approx(-2 * stiffness) and damping < 0
    bias = tuned.field("actuator_biasprm")[0, 1:3].tolist()
    assert bias == pytest.approx([2 * stiffness, damping / 2])
    state, seen, outcome = run(env, 2)
    bias = state.agents[0].encoder_bias[0]
    true = state.qpos[0, :, 7:] - env.scene.robots[0].default_pose
    np.testing.assert_allclose(seen["critic"][0, :, 9:21], true + bias, atol=1e-6)
    assert 0.01 < np.abs(bias).max() <= 0.02 and not outcome.info.fault.found.any()


@pytest.mark.parametrize("robot", ["quadruped", "humanoid"])
def test_a_mirrored_action_has_the_mirrored_effect(robot):
    env = env_of("task=walking", f"robot={robot}")
    blank, terms_of_critic = env.task.blank(), env.task.groups["critic"]

    @quick
    def effect(action):
        state = blank.with_agent(
            commands={"velocity": jnp.zeros(3)}, action=action, sent=action[None]
        )
        batch = jax.tree.map(lambda leaf: leaf[None], state.physics)
        physics = env.engine(batch, actuation.controls(state, env.task.actions)[None], {})
        found = env.task.sense(
            state.replace(physics=jax.tree.map(lambda leaf: leaf[0], physics)), {}
        )
        return {name: found[term.key][0] for name, term in terms_of_critic.items()}

    def row(terms, phase):
        return np.hstack(
            [phase * terms[n] if n == "gait_phase" else terms[n] for n in terms_of_critic]
        )

    action = np.random.default_rng(0).uniform(-1, 1, env.action_size).astype(np.float32)
    (order, sign), (joints, flips) = map(env.spec.mirror, ("critic", "action"))
    mirrored = row(effect(action[joints] * flips), phase=-1)
    np.testing.assert_allclose(row(effect(action), phase=1)[order] * sign, mirrored, atol=5e-3)


def test_a_start_up_event_cannot_be_ramped():
    ramp = "key:task.events.friction.range,start:[1,1],end:[0.2,1],until:9"
    term = f"+task.curriculum.f={{_target_:rlpipe.env.curricula.by_steps,{ramp}}}"
    with pytest.raises(UserError, match=r"task\.events\.friction\.mode=reset"):
        env_of("task=walking", term)


def test_with_two_agents_an_event_acts_once_on_whatever_it_touches():
    double = "_target_:rlpipe.env.events.randomize,mode:startup,range:[2,2]"
    env = env_of(
        "task=sumo",
        f"+task.events.all={{{double},field:body_mass}}",
        f"+task.events.named={{{double},field:body_inertia,names:[red_.*]}}",
        f"+task.events.own={{{double},field:dof_damping,names:joints}}",
    )
    fields, model = quick(env.reset)(jax.random.key(0)).worlds.state.fields, env.scene.model
    red = np.array([model.body(body).name.startswith("red_") for body in range(model.nbody)])
    assert red.any() and model.dof_damping.all()
    np.testing.assert_allclose(fields["body_mass"][0], 2 * model.body_mass, rtol=1e-6)
    np.testing.assert_allclose(fields["body_inertia"][0].T, (1 + red) * model.body_inertia.T, 1e-6)
    np.testing.assert_allclose(fields["dof_damping"][0], 2 * model.dof_damping, rtol=1e-6)

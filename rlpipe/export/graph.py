"""policy.onnx: one control step as a JAX function, converted and checked against the original."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import observations
from rlpipe.env.actions import OWN_TO_INNER, InnerPolicy
from rlpipe.env.protocol import Input
from rlpipe.env.task import actuation, filming, sensing
from rlpipe.env.task.bound import BoundTask
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.learn.hooks import hooks_of

TOLERANCE = 1e-5
OUTPUTS = ("action", "ctrl", "next_carry")
Arrays = dict[str, jax.Array]  # inputs or outputs by name, each of shape (1, n)
Feed = dict[str, np.ndarray]


class CheckedGraph(NamedTuple):
    """An ONNX file that agrees with the JAX function that it was converted from."""

    onnx: bytes
    inputs: dict[str, int]  # the size of each input, by name
    gap: float  # the largest difference between the outputs of the two


def policy_graph(policy: Policy) -> CheckedGraph:
    """The graph from observations to an action."""
    return _step_graph(policy, lambda given: _policy_step(policy, given), {})


def task_graph(task: BoundTask, policy: Policy) -> CheckedGraph:
    """The graph from a task's raw observation terms to an action and to MuJoCo's ctrl."""
    if task.inner:
        return _nested_graph(task, policy, task.inner)
    step = _task_step(task, policy)
    return _step_graph(policy, step, _action_inputs(task, policy.algorithm.actor_group))


def gates_in(task: BoundTask, given: Arrays) -> Arrays:
    """The values that may gate a term, by name: each input, and each command in `command`."""
    columns = task.command_columns() if sensing.JOINED in given else {}
    return {name: given[sensing.JOINED][:, part] for name, part in columns.items()} | given


def _nested_graph(task: BoundTask, policy: Policy, inner: InnerPolicy) -> CheckedGraph:
    """The graph of a hierarchical policy, whose outer policy acts once in `inner.steps` calls.

    The inner policy acts in each call. The carry holds the count of calls, the latest outer and
    inner actions, and both policies' own carries.
    """
    group = inner.policy.algorithm.actor_group
    ours, theirs = task.groups[policy.algorithm.actor_group], inner.task.groups[group]
    for name in ours.keys() & theirs.keys() - set(OWN_TO_INNER):
        meanings = [(t.function, t.config.stored_params) for t in (ours[name], theirs[name])]
        if meanings[0] != meanings[1]:
            raise UserError(
                f"task.policy has a different observation named '{name}'. Rename {ours[name].key}."
            )
    own = {name: size for name, size, _ in _actor_terms(inner.policy)}
    own |= _action_inputs(inner.task, group)
    actions = len(task.action_names), len(inner.task.action_names)
    ends = np.cumsum([1, *actions, _carry_size(policy), _carry_size(inner.policy)])
    outer_step, inner_step = _task_step(task, policy), _task_step(inner.task, inner.policy)

    def step(given: Arrays) -> Arrays:
        tick, held, last, carry, inner_carry = jnp.split(given["carry"], ends[:-1], axis=1)
        fresh = outer_step(given | {"carry": carry})
        action = jnp.where(tick < 0.5, fresh["action"], held)
        carry = jnp.where(tick < 0.5, fresh.get("next_carry", carry), carry)
        fed = {"command": inner.command(action), "last_action": last, "carry": inner_carry}
        motors = inner_step(given | fed)
        tick = jnp.where(tick > inner.steps - 1.5, 0, tick + 1)
        parts = tick, action, motors["action"], carry, motors.get("next_carry", inner_carry)
        carried = jnp.concatenate([part for part in parts if part.size], axis=1)
        return {"action": action, "ctrl": motors["ctrl"], "next_carry": carried}

    more = {name: size for name, size in own.items() if name not in OWN_TO_INNER}
    return _step_graph(policy, step, more, int(ends[-1]))


def _task_step(task: BoundTask, policy: Policy) -> Callable[[Arrays], Arrays]:
    """One control step, from the raw terms by name to the outputs."""
    robot, terms = task.scene.robots[0], task.groups[policy.algorithm.actor_group]

    def step(given: Arrays) -> Arrays:
        observed = {}
        for name, term in terms.items():
            value = given[name]
            if term.function is observations.joint_pos:
                value = observations.without_wheels(robot, value)
            if name in task.images:
                value = filming.closeness(value, task.scene.cameras[name].config)
            gates = sensing.gates_of(term, terms, task.commands)
            observed[name] = sensing.gated(value, gates, gates_in(task, given))
        outputs = _policy_step(policy, given | observed)
        read = (given.get(name, jnp.zeros(size)).ravel() for name, size in _readable(task).items())
        offsets = actuation.offsets(robot, task.actions[0], outputs["action"].ravel(), *read)
        ctrl = robot.model.key("home").ctrl.astype(np.float32) + offsets
        if task.config.actuation.clamp:
            ctrl = actuation.clamped(ctrl, robot.model)
        return outputs | {"ctrl": ctrl.reshape(1, -1)}

    return step


def checked_graph(
    function: Callable[..., Sequence[jax.Array]],
    inputs: dict[str, int],
    outputs: Sequence[str],
    feeds: Sequence[Feed],
) -> CheckedGraph:
    """Convert a function to ONNX. Raise if the two disagree on any of the `feeds`.

    The gap is absolute for outputs up to one, and relative beyond.
    """
    import onnxruntime

    from rlpipe.export.to_onnx import to_onnx

    graph = to_onnx(function, inputs, outputs).SerializeToString()
    onnxruntime.disable_telemetry_events()  # in case it was imported before rlpipe
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    trained, gaps = jax.jit(function), []
    for feed in feeds:
        ours, theirs = np.hstack(trained(*feed.values())), np.hstack(session.run(None, feed))
        gaps.append(np.abs(ours - theirs) / np.maximum(1, np.abs(ours)))
    if not (gap := float(np.max(gaps))) <= TOLERANCE:
        raise RunFailed(
            f"The ONNX policy is {gap:.1e} away from the trained one, so it is not exported."
        )
    return CheckedGraph(graph, inputs, gap)


def _step_graph(
    policy: Policy, step: Callable[[Arrays], Arrays], more_inputs: Mapping[str, int], carry: int = 0
) -> CheckedGraph:
    """Convert a control step whose inputs are the actor's terms, `more_inputs` and any carry.

    `carry` is the carry's size, or 0 for that of the policy's own.
    """
    terms = _actor_terms(policy)
    inputs = {name: size for name, size, _ in terms}
    if taken := {*OUTPUTS, "carry"} & set(inputs):
        raise UserError(f"The export reserves the name '{taken.pop()}'. Rename that observation.")
    inputs |= more_inputs
    if carry := carry or _carry_size(policy):
        inputs["carry"] = carry
    feeds = _typical_inputs(policy, inputs)
    outputs = sorted(jax.eval_shape(step, feeds[0]), key=OUTPUTS.index)

    def function(*values: jax.Array) -> list[jax.Array]:
        results = step(dict(zip(inputs, values, strict=True)))
        return [results[name] for name in outputs]

    return checked_graph(function, inputs, outputs, feeds)


def _policy_step(policy: Policy, given: Arrays) -> Arrays:
    """The action and the next carry, which holds the network's own and then each term's history."""
    own_size, carry = policy.algorithm.carry_size, given.get("carry", jnp.zeros((1, 0)))
    start, columns, histories = own_size, [], []
    for name, size, frames in _actor_terms(policy):
        values = given[name]
        if frames > 1:
            end = start + size * (frames - 1)
            values, start = jnp.concatenate([carry[:, start:end], values], axis=1), end
            histories.append(values[:, size:])
        columns.append(values)
    obs = jnp.concatenate(columns, axis=1)
    mean, own = policy.algorithm.apply(policy.weights, carry[:, :own_size], obs)
    outputs = {"action": jnp.clip(mean, -policy.action_clip, policy.action_clip)}
    if carried := ([own, *histories] if own_size else histories):
        outputs["next_carry"] = jnp.concatenate(carried, axis=1)
    return outputs


def _carry_size(policy: Policy) -> int:
    histories = sum(size * (frames - 1) for _, size, frames in _actor_terms(policy))
    return policy.algorithm.carry_size + histories


def _actor_terms(policy: Policy) -> Sequence[Input]:
    return policy.algorithm.spec.groups[policy.algorithm.actor_group]


def _readable(task: BoundTask) -> dict[str, int]:
    """The observations that an action term may read, and their sizes."""
    return {"joint_pos": len(task.scene.robots[0].joints), "command": task.command_size}


def _action_inputs(task: BoundTask, group: str) -> dict[str, int]:
    """The observations that the action terms do read, whether or not the actor sees them."""

    def controls(*given: jax.Array) -> jax.Array:
        return actuation.offsets(task.scene.robots[0], task.actions[0], *given)

    sizes = _readable(task)
    zeros = map(jnp.zeros, (len(task.action_names), *sizes.values()))
    program = jax.make_jaxpr(controls)(*zeros).jaxpr
    used = [var for line in program.eqns for var in line.invars]
    pairs = zip(sizes, program.invars[1:], strict=True)
    read = [name for name, given in pairs if any(var is given for var in used)]
    for name in read:
        term = task.groups[group].get(name)
        if term and term.function is not getattr(observations, name):
            raise UserError(f"The actions need the input '{name}'. Rename {term.key}.")
    return {name: sizes[name] for name in read}


def _typical_inputs(policy: Policy, inputs: dict[str, int]) -> list[Feed]:
    """Random inputs for the check, with the mean and spread of training's observations."""
    terms, rng = _actor_terms(policy), np.random.default_rng(0)
    ends, feeds = np.cumsum([size * frames for _, size, frames in terms]), []
    centre, spread = np.zeros(ends[-1]), np.ones(ends[-1])
    if seen := hooks_of(policy.algorithm).seen_obs(policy.weights):
        centre[: len(seen[0])], spread[: len(seen[0])] = seen
    for draw in rng.uniform(-1.5, 1.5, (32, ends[-1])):
        columns = np.split((centre + spread * draw)[None], ends[:-1], axis=1)
        parts = list(zip(terms, columns, strict=True))
        feed = {term.name: values[:, -term.size :] for term, values in parts}
        histories = np.hstack([values[:, : -term.size] for term, values in parts])
        own = rng.uniform(-0.5, 0.5, (1, policy.algorithm.carry_size))
        feed["carry"] = np.hstack([own, histories])
        for name, size in inputs.items():
            if name not in feed or feed[name].size != size:
                feed[name] = rng.uniform(-0.5, 0.5, (1, size))
        feeds.append({name: feed[name].astype(np.float32) for name in inputs})
    return feeds

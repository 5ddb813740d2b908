"""An export in plain MuJoCo: its ONNX policy drives its scene.xml, without noise or events.

The policy's inputs are the task's own observation terms, computed from MuJoCo's state.
"""

import copy
import functools
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env import observations
from rlpipe.env.actions import OWN_TO_INNER
from rlpipe.env.state import State
from rlpipe.env.task.bound import BoundTask, floats
from rlpipe.env.task.commands import draw_commands, has_state, initial_shared
from rlpipe.physics.compiling import options_for
from rlpipe.scene import store
from rlpipe.scene.terrain.geoms import ground_of, lay, remove_terrain
from rlpipe.scene.terrain.ground import Ground
from rlpipe.system.mujoco_log import silence_mujoco
from rlpipe.system.resources import usable_cores

PHYSICS = ("qpos", "qvel", "act", "actuator_force", "sensordata")
MOCAP = ("mocap_pos", "mocap_quat")
READ = (*PHYSICS, *MOCAP)  # the fields of MjData that terms read
ROWS = "worlds/"  # the prefix of the batched policy's inputs, which have a row for each world
MAX_THREADS = 4  # more would only wait for the GIL
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BADQ{part}")) for part in ("POS", "VEL", "ACC")]
LEVEL = Ground(np.zeros(2), np.zeros(2), np.zeros(()))  # a plane of size zero is endless


class LeftOut(Exception):
    """Raised by a test that cannot run on this task. The message says why."""


class Export:
    """An export's folder, opened for a test, with the task of its run.

    `model` is scene.xml, `info` is policy.json, and `robot` is the scene's first. `final_values`
    are the task's config values by key, with curricula at their end.
    """

    def __init__(
        self, folder: Path, task: BoundTask, actor_group: str, final_values: Mapping[str, Any]
    ) -> None:
        self.task, self.robot, self.final_values = task, task.scene.robots[0], final_values
        self.info = json.loads((folder / "policy.json").read_bytes())
        self.folder, self.model = folder, mujoco.MjModel.from_xml_path(str(folder / store.SCENE))
        self.control_dt: float = self.info["control_dt"]
        self.policy = _over_worlds(folder / "policy.onnx")
        terms = task.groups[actor_group]
        self.inputs: dict[str, Callable[[State], jax.Array]] = {
            # An input that is no term of the group is read by an action term.
            name: functools.partial(terms[name], {})
            if name in terms
            else getattr(observations, name, observations.command)
            for name in self.info["inputs"]
            if name != "carry"
        }
        if inner := task.inner:  # its terms run on its own clock
            for name, term in inner.task.groups[inner.policy.algorithm.actor_group].items():
                if name in self.inputs and name not in OWN_TO_INNER:
                    self.inputs[name] = lambda state, term=term: term({}, _inner_view(task, state))  # type: ignore[misc]
        sizes, ends = self.info["inputs"], np.cumsum(list(self.info["inputs"].values())).tolist()
        self.columns = {  # of each input in their concatenation; the carry comes last
            ROWS + name: slice(end - sizes[name], end)
            for name, end in zip(sizes, ends, strict=True)
        }
        self.threads = min(MAX_THREADS, len(usable_cores()))
        self.pool = ThreadPoolExecutor(self.threads)
        self.compiled = functools.cache(self._compile)
        self.drawing = functools.cache(self._drawing)
        silence_mujoco()

    def on(self, ground: Ground) -> "Export":
        """A copy of this export, with `ground` in place of its floor and terrain."""
        spec, other = store.load_spec(self.folder), copy.copy(self)
        if self.task.scene.relief:
            remove_terrain(spec, self.robot.info.height or 0)
        with tempfile.TemporaryDirectory() as scratch:
            lay(spec, ground, Path(scratch))
            other.model, other.task = spec.compile(), copy.copy(self.task)
        other.task.scene = self.task.scene.on(ground_of(spec, other.model))
        other.compiled = functools.cache(other._compile)
        return other

    @functools.cached_property
    def on_level_ground(self) -> "Export":
        """This export without its terrain."""
        return self.on(LEVEL) if self.task.scene.relief else self

    def ranges(self, command: str, names: Sequence[str]) -> np.ndarray:
        """A command's ranges [low, high] as (names, 2), with curricula at their end."""
        values, keys = self.final_values, [f"task.commands.{command}.{n}" for n in names]
        filled = self.info["command_ranges"].get(command, {})
        values = {**values} | {
            k: values.get(k) or filled.get(n) for k, n in zip(keys, names, strict=True)
        }
        if missing := [key for key in keys if np.shape(values.get(key, 0)) != (2,)]:
            raise LeftOut(f"it needs the range {missing[0]}")
        return np.array([values[key] for key in keys], float)

    def observe(self, state: State) -> jax.Array:
        """The policy's inputs in one world, side by side, apart from its carry."""
        return jnp.concatenate([floats(term(state)).ravel() for term in self.inputs.values()])

    def _drawing(self, names: tuple[str, ...]) -> Callable[[State], Any]:
        """A function that advances these commands, and returns their values and memories."""
        terms = {name: self.task.commands[name] for name in names}
        values = {k: v for k, v in self.final_values.items() if k.startswith("task.commands.")}

        def draw(state: State) -> Any:
            state = draw_commands(terms, state, self.task.config, values | initial_shared(terms))
            memory = {n: it for n, it in state.command_memory.items() if n in terms}
            return {name: state.commands[name] for name in terms}, memory

        return draw

    def _compile(self, term: Callable[[State], Any]) -> Callable[..., Any]:
        batched = jax.vmap(lambda *args: term(self._state(*args)), (0, None, None))
        return jax.jit(batched, compiler_options=options_for())

    def _state(self, world: dict[str, Any], step: jax.Array, filler: jax.Array) -> State:
        """One world's `State`, with `filler` for whatever plain MuJoCo does not provide."""
        task, template = self.task, self.task.template
        memory, commands, command_memory = jax.tree.map(
            lambda leaf: jnp.full(leaf.shape, filler, leaf.dtype),
            (template.memory, template.commands, template.command_memory),
        )
        sensors = jnp.full(task.scene.model.nsensordata, filler)
        exported = {self.model.sensor(index).name for index in range(self.model.nsensor)}
        for sensor in map(task.scene.model.sensor, range(task.scene.model.nsensor)):
            if sensor.name in exported:
                reading = world["sensordata"][self.model.sensor(sensor.name).adr[0] :]
                sensors = sensors.at[sensor.adr[0] + np.arange(sensor.dim[0])].set(
                    reading[: sensor.dim[0]]
                )
        physics = {name: world[name] for name in PHYSICS} | {"sensordata": sensors}
        state, ticks = task.blank().with_physics(**physics), task.inner.steps if task.inner else 1
        state = state.replace(
            step=step // ticks,
            age=step // ticks,
            memory=memory,
            fields={name: world[name] for name in MOCAP if world[name].size},
            persistent=state.persistent.replace(key=world["key"]),
            inner=state.inner and state.inner | {"tick": step % ticks},
        )
        state = state.with_agent(
            action=world["action"],
            previous_action=world["previous_action"],
            command_memory=command_memory | world["command_memory"],
        )
        images = {
            f"cameras.{name}.image": world["sensordata"][self.model.sensor(name).adr[0] :][
                : len(it.rays)
            ]
            for name, it in task.scene.cameras.items()
        }
        state = state.with_agent(frames=images)
        for name, own in world["command_memory"].items():
            if has_state(task.commands[name]):
                commands[name] = floats(task.commands[name].method("value", {}, state, own)).ravel()
        return state.with_agent(commands=commands | world["commands"])


def _inner_view(task: BoundTask, state: State) -> State:
    assert task.inner
    return task.inner.view(state, state.inner["tick"])


class Worlds:
    """Independent episodes of an export, which start in the keyframe `home` and step together.

    `data` has each world's MjData. A test sets `commands[name]`, or `command_memory[name]` if the
    command is a class, with a row for each world. To end a world, it clears its flag in `running`.
    The commands named in `drawn` are sampled as in the task, unless the test sets them.
    """

    def __init__(self, export: Export, count: int, drawn: Sequence[str] = ()) -> None:
        self.drawn, self._drawn, self._rng = tuple(drawn), {}, np.random.default_rng(0)  # type: ignore[var-annotated]
        self.models = [export.model] * count  # a test may give each world a copy
        self.export, self.model, self.steps = export, export.model, 0
        self.data = [mujoco.MjData(self.model) for _ in range(count)]
        for data in self.data:
            mujoco.mj_resetDataKeyframe(self.model, data, self.model.key("home").id)
        self.running = np.ones(count, bool)
        self.commands: dict[str, np.ndarray] = {}
        self.command_memory: dict[str, Any] = {}
        self.action = self.previous_action = np.zeros((count, len(export.info["actions"])), "f4")
        self._carry = np.zeros((count, export.info["inputs"].get("carry", 0)), "f4")
        self._views = {
            name: [getattr(data, name) for data in self.data] for name in (*READ, "ctrl")
        }
        self._warnings = [data.warning.number for data in self.data]

    @property
    def qpos(self) -> np.ndarray:
        """A copy of all worlds' positions, (worlds, nq)."""
        return np.array(self._views["qpos"])

    @property
    def qvel(self) -> np.ndarray:
        """A copy of all worlds' velocities, (worlds, nv)."""
        return np.array(self._views["qvel"])

    @property
    def diverged(self) -> np.ndarray:
        """Whether each world's simulation has diverged, upon which MuJoCo resets it."""
        return np.array(self._warnings)[:, DIVERGED].sum(axis=1) > 0

    def measure(self, term: Callable[[State], Any], filler: float = 0) -> Any:
        """A term's value in each world. Each distinct function is compiled once."""
        world: dict[str, Any] = {name: np.array(self._views[name], "f4") for name in READ}
        world |= {
            name: getattr(self, name) for name in ("action", "previous_action", "command_memory")
        }
        world["commands"] = self._drawn | self.commands
        world["key"] = self._rng.integers(2**32, size=(len(self.data), 2), dtype=np.uint32)
        values = self.export.compiled(term)(world, np.int32(self.steps), np.float32(filler))
        return jax.tree.map(np.asarray, values)

    def step(self) -> None:
        """One step of the policy in each running world, and the physics until the next."""
        if self.drawn:
            self._drawn, memory = self.measure(self.export.drawing(self.drawn))
            self.command_memory |= memory
        export, seen = self.export, self.measure(self.export.observe)
        if not self.steps:
            self._require_known(seen)
        inputs = np.hstack([seen, self._carry])
        self.previous_action, self.action = self.action, self.action.copy()
        substeps = round(export.control_dt / self.model.opt.timestep)

        def advance(worlds: np.ndarray) -> None:
            feed = {name: inputs[worlds, None, part] for name, part in export.columns.items()}
            actions, ctrls, *carries = (rows[:, 0] for rows in export.policy.run(None, feed))
            self.action[worlds] = actions
            if carries:
                self._carry[worlds] = carries[0]
            for world, ctrl in zip(worlds.tolist(), ctrls, strict=True):
                self._views["ctrl"][world][:] = ctrl
                mujoco.mj_step(self.models[world], self.data[world], substeps)

        if len(running := np.flatnonzero(self.running)):
            first, *rest = np.array_split(running, min(export.threads, len(running)))
            others = export.pool.map(advance, rest)
            advance(first)
            list(others)
        self.steps += 1

    def _require_known(self, seen: np.ndarray) -> None:
        """Raise if an input changes with something that only the training environment has."""
        same = np.isclose(self.measure(self.export.observe, filler=1), seen, 0, 0, equal_nan=True)
        for name, part in self.export.columns.items():
            if not same[:, part].all():
                raise LeftOut(
                    f"the input '{name.removeprefix(ROWS)}' needs an event's memory, a task's "
                    "contact or a command that this test lacks in plain MuJoCo"
                )


def _over_worlds(file: Path) -> Any:
    """Load an ONNX policy with a leading axis of worlds, so that one call serves them all."""
    import onnx
    import onnxruntime
    from onnx.helper import make_graph, make_node, make_tensor_value_info

    policy, options = onnx.load(file), onnxruntime.SessionOptions()
    ends = [
        [make_tensor_value_info(ROWS + end.name, onnx.TensorProto.FLOAT, None) for end in side]
        for side in (policy.graph.input, policy.graph.output)
    ]
    names = [[end.name for end in side] for side in ends]
    scan = make_node("Scan", *names, body=policy.graph, num_scan_inputs=len(ends[0]))
    policy.graph.CopyFrom(make_graph([scan], "worlds", *ends))
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        policy.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

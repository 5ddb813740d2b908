"""An export in plain MuJoCo: its ONNX policy drives its scene.xml, without noise or events.

The policy's inputs are the task's own observation terms, computed from MuJoCo's state.
"""

import functools
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import onnxruntime

from rlpipe.config.sizing import usable_cores
from rlpipe.env import observations
from rlpipe.env.commands import has_state, limits_of
from rlpipe.env.state import State
from rlpipe.env.task import BoundTask, floats
from rlpipe.physics.compiling import options_for
from rlpipe.scene import store

READ = ("qpos", "qvel", "act", "actuator_force", "sensordata")  # of MjData, for the terms
MOST_THREADS = 4  # more would only wait for the GIL
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BADQ{part}")) for part in ("POS", "VEL", "ACC")]


class LeftOut(Exception):
    """A test cannot be run on this task. The message says why."""


class Export:
    """An export's folder, with the task and the observation group that its policy reads.

    `model` is scene.xml, `info` is policy.json, and `robot` is the scene's first.
    """

    def __init__(self, folder: Path, task: BoundTask, group: str) -> None:
        self.task, self.robot = task, task.scene.robots[0]
        self.info = json.loads((folder / "policy.json").read_bytes())
        self.model = mujoco.MjModel.from_xml_path(str(folder / store.SCENE))
        self.control_dt: float = self.info["control_dt"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.policy = onnxruntime.InferenceSession(
            folder / "policy.onnx", options, providers=["CPUExecutionProvider"]
        )
        terms = task.groups[group]
        self.inputs: dict[str, Callable[[State], jax.Array]] = {
            # An input that is no term of the group is read by an action term.
            name: functools.partial(terms[name], {})
            if name in terms
            else getattr(observations, name)
            for name in self.info["inputs"]
            if name != "carry"
        }
        self.threads = min(MOST_THREADS, len(usable_cores()))
        self.pool = ThreadPoolExecutor(self.threads)
        self.compiled = functools.cache(self._compile)
        log = mujoco.MjLogConfig.get()  # or a diverged world would write MUJOCO_LOG.TXT
        log.logto_console = log.logto_file = False
        log.set()

    def ranges(self, command: str, names: Sequence[str]) -> np.ndarray:
        """(names, 2): a command's ranges [low, high], with curricula at their end."""
        known = limits_of(self.task.commands).get(command, {})
        ends = {term.key: term.end for term in self.task.config.curriculum.values()}
        if missing := [name for name in names if name not in known]:
            raise LeftOut(f"it needs the range task.commands.{command}.{missing[0]}")
        return np.array([ends.get(f"task.commands.{command}.{n}", known[n]) for n in names], float)

    def observe(self, state: State) -> dict[str, jax.Array]:
        """The policy's inputs in one world, apart from its carry."""
        return {name: floats(term(state)).reshape(1, -1) for name, term in self.inputs.items()}

    def _compile(self, term: Callable[[State], Any]) -> Callable[..., Any]:
        batched = jax.vmap(lambda *args: term(self._state(*args)), (0, None, None))
        return jax.jit(batched, compiler_options=options_for())

    def _state(self, world: dict[str, Any], step: jax.Array, filler: jax.Array) -> State:
        """One world as the terms see it. What plain MuJoCo does not have is `filler`."""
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
        physics = {name: world[name] for name in READ} | {"sensordata": sensors}
        state = task.blank().with_physics(**physics).replace(step=step, age=step, memory=memory)
        state = state.with_agent(
            action=world["action"],
            previous_action=world["previous_action"],
            command_memory=command_memory | world["command_memory"],
        )
        for name, own in world["command_memory"].items():
            if has_state(task.commands[name]):
                commands[name] = floats(task.commands[name].method("value", {}, state, own)).ravel()
        return state.with_agent(commands=commands | world["commands"])


class Worlds:
    """Independent episodes of an export, which start in the keyframe `home` and step together.

    `data` has each one's MjData. A test sets `commands` by name, or for a command that is a class
    its `command_memory`, with a row for each world. It clears a world's `running` to end it.
    """

    def __init__(self, export: Export, count: int) -> None:
        self.export, self.model, self.steps = export, export.model, 0
        self.data = [mujoco.MjData(self.model) for _ in range(count)]
        for data in self.data:
            mujoco.mj_resetDataKeyframe(self.model, data, self.model.key("home").id)
        self.running = np.ones(count, bool)
        self.commands: dict[str, np.ndarray] = {}
        self.command_memory: dict[str, Any] = {}
        self.action = self.previous_action = np.zeros((count, len(export.info["actions"])), "f4")
        self._carry = np.zeros((count, 1, export.info["inputs"].get("carry", 0)), "f4")
        self._views = {name: [getattr(data, name) for data in self.data] for name in READ}

    @property
    def qpos(self) -> np.ndarray:
        """(worlds, nq), a copy."""
        return np.array(self._views["qpos"])

    @property
    def qvel(self) -> np.ndarray:
        """(worlds, nv), a copy."""
        return np.array(self._views["qvel"])

    @property
    def diverged(self) -> np.ndarray:
        """(worlds,): whether the simulation has blown up, upon which MuJoCo resets it."""
        return np.array([data.warning.number for data in self.data])[:, DIVERGED].any(axis=1)

    def measure(self, term: Callable[[State], Any], filler: float = 0) -> Any:
        """A term's value in each world. It is compiled once for each function that is given."""
        world = {name: np.array(views, "f4") for name, views in self._views.items()}
        kept = ("action", "previous_action", "commands", "command_memory")
        world |= {name: getattr(self, name) for name in kept}
        values = self.export.compiled(term)(world, np.int32(self.steps), np.float32(filler))
        return jax.tree.map(np.asarray, values)

    def step(self) -> None:
        """One step of the policy in each running world, and the physics until the next."""
        export, inputs = self.export, self.measure(self.export.observe)
        if not self.steps:
            self._require_known(inputs)
        if self._carry.size:
            inputs["carry"] = self._carry
        self.previous_action, self.action = self.action, self.action.copy()
        substeps = round(export.control_dt / self.model.opt.timestep)

        def advance(world: int) -> None:
            feed = {name: rows[world] for name, rows in inputs.items()}
            self.action[world], self.data[world].ctrl[:], *carry = export.policy.run(None, feed)
            if carry:
                self._carry[world] = carry[0]
            mujoco.mj_step(self.model, self.data[world], substeps)

        self.each(advance)
        self.steps += 1

    def each(self, work: Callable[[int], None]) -> None:
        """Call `work` with the index of each running world, on several threads."""
        indices, threads = np.flatnonzero(self.running).tolist(), self.export.threads
        shares = [indices[first::threads] for first in range(threads)]
        others = [self.export.pool.submit(list, map(work, share)) for share in shares[1:] if share]
        list(map(work, shares[0]))
        for other in others:
            other.result()

    def _require_known(self, inputs: dict[str, np.ndarray]) -> None:
        """Raise if an input changes with something that only the training environment has."""
        for name, values in self.measure(self.export.observe, filler=1).items():
            if not np.array_equal(values, inputs[name], equal_nan=True):
                raise LeftOut(
                    f"the input '{name}' needs an event's memory, a task's contact or a command "
                    "that this test lacks in plain MuJoCo"
                )

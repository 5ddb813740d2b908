"""Playing the scene's motion clip as a command. The rest of `env` knows nothing of clips."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import events, keys, kinematics
from rlpipe.env.state import State
from rlpipe.errors import UserError
from rlpipe.scene.motion.clip import Clip
from rlpipe.scene.scene import Scene

BINS = 256
Memory = dict[str, jax.Array]


def clip_of(state: State) -> Clip:
    """The scene's clip."""
    return _required_clip(state.scene)


def _required_clip(scene: Scene) -> Clip:
    if scene.clip is None:
        raise UserError("the task has no clip. Add task.clip=FILE: a .csv, .npz or .pkl file.")
    return scene.clip


def _playback_memory(state: State) -> Memory | None:
    """The memory of the command that plays the clip, if the task has one."""
    memories = state.command_memory.values()
    return next((m for m in memories if isinstance(m, dict) and "clip_start" in m), None)


def frame(state: State, ahead: Any = 0) -> jax.Array:
    """The index of the clip's current frame, or of one `ahead` steps later, up to the last."""
    clip_of(state)
    if (memory := _playback_memory(state)) is None:
        raise UserError("it needs a command with _target_: rlpipe.env.playback.ClipCommand.")
    return jnp.minimum(memory["clip_start"] + state.age + ahead, memory["clip_end"])


def ended(state: State) -> jax.Array:
    """Whether the clip has reached its last frame."""
    return frame(state) == frame(state, 1)


def _moved_to(
    other: jax.Array, qpos: jax.Array, qvel: jax.Array, position: int, velocity: int
) -> tuple[jax.Array, jax.Array]:
    """Move and turn a state so that its base has the x, y and heading of the pose `other`.

    `position` and `velocity` are the base's first indices in qpos and in qvel.
    """
    place, quat = slice(position, position + 2), slice(position + 3, position + 7)
    speed = slice(velocity, velocity + 3)
    half = jnp.arctan2(other[quat][3], other[quat][0]) - jnp.arctan2(qpos[quat][3], qpos[quat][0])
    turn = jnp.array([jnp.cos(half), 0, 0, jnp.sin(half)])
    qpos = qpos.at[place].set(other[place]).at[quat].set(kinematics.multiply(turn, qpos[quat]))
    return qpos, qvel.at[speed].set(kinematics.rotate(turn, qvel[speed]))


@dataclass
class ClipCommand:
    """A command that plays the clip, and starts each episode in the state of one of its frames.

    Its value is the next frame's joint positions, minus the default pose, and joint velocities.

    An evaluation starts at a clip's first frame. In training, a share `from_start` of the episodes
    does so too. A share `adaptive` starts up to `lead_s` before a frame at which episodes have
    failed, in about the last `memory_steps` control steps. The rest start at a uniformly random
    frame. With several clips, a share `switches` of all episodes practises a change of clip
    instead: it starts in the last pose of one clip, and plays any clip from its first frame.

    The start gets noise of up to `joint_offset` rad on the joints, and `speed` m/s and rad/s on the
    base.
    """

    from_start: float
    adaptive: float
    lead_s: float
    memory_steps: float
    joint_offset: float
    speed: float
    switches: float = 0.0
    steerable = False  # a viewer offers no sliders

    def evaluation_steps(self, scene: Scene) -> int:
        """The time limit of an evaluation episode, which plays the longest clip whole."""
        return int(_required_clip(scene).length.max()) - 1

    def recorded(self, state: State) -> dict[str, jax.Array]:
        """The arrays to add to each step of a recorded episode."""
        return {"clip_frame": frame(state)}

    def init_shared(self) -> jax.Array:
        """A decaying count of the failures in each of the bins that the clips are cut into."""
        return jnp.zeros(BINS)

    def update_shared(
        self, failures: jax.Array, memory: Memory, terminated: jax.Array, truncated: jax.Array
    ) -> jax.Array:
        """Count this step's failures. `memory` and the flags have a row for each world."""
        failed = terminated[:, None] & (memory["bin"][:, None] == np.arange(BINS))
        return failures * (1 - 1 / self.memory_steps) + failed.sum(axis=0)

    def reset(self, state: State, key: jax.Array, failures: jax.Array) -> Memory:
        """Choose the frame to start at."""
        clip, (key, noise_key) = clip_of(state), jax.random.split(key)
        kind, place, within, lead = jax.random.uniform(key, (4,))
        rows, adapts, noise = len(clip.qpos), kind < self.adaptive, jax.random.key_data(noise_key)
        if state.scene.training:
            counted = jnp.cumsum(failures + 1e-3)
            failure = (jnp.sum(counted < place * counted[-1]) + within) / BINS
            row = jnp.minimum(jnp.where(adapts, failure, place) * rows, rows - 1).astype(int)
            file = jnp.asarray(clip.file)[row]
            row -= (adapts * lead * self.lead_s / state.scene.control_dt).astype(int)
            row *= kind < 1 - self.from_start
            switches, _, next_file = self._draw_switch(clip, keys.to_key(noise))
            row, file = jnp.where(switches, 0, row), jnp.where(switches, next_file, file)
        else:
            row, file = jnp.zeros((), int), (place * len(clip.length)).astype(int)
        first, last = (
            jnp.asarray(ends)[file] for ends in (clip.first, clip.first + clip.length - 1)
        )
        start = jnp.clip(row, first, last - 1)
        return {"clip_start": start, "clip_end": last, "bin": start * BINS // rows, "noise": noise}

    def _draw_switch(self, clip: Clip, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Draw whether an episode practises a change of clip, and from which file to which.

        `reset` and `place` each draw it, so that the memory in checkpoints needs no further entry.
        """
        files, draws = len(clip.length), jax.random.uniform(jax.random.fold_in(key, 2), (3,))
        before, after = (draws[1:] * files).astype(int)
        return draws[0] < self.switches * (files > 1), before, after

    def update(self, state: State, memory: Memory, key: jax.Array) -> Memory:
        """Record the current frame's bin, in which `update_shared` counts a failure."""
        row = jnp.minimum(memory["clip_start"] + state.age, memory["clip_end"])
        return memory | {"bin": row * BINS // len(clip_of(state).qpos)}

    def place(self, state: State, memory: Memory) -> State:
        """Put the robot in the clip's state, above the floor. Other bodies stay where they are."""
        clip, robot, model = clip_of(state), state.robot, state.scene.model
        own = model.body_rootid[model.jnt_bodyid] == model.body_rootid[robot.base]
        in_qpos = np.repeat(own, np.diff([*model.jnt_qposadr, model.nq]))
        row, key = frame(state), keys.to_key(memory["noise"])
        qpos, qvel, gap = (jnp.asarray(t)[row] for t in (clip.qpos, clip.qvel, clip.clearance))
        if state.scene.training and self.switches and len(clip.length) > 1:
            switches, file, _ = self._draw_switch(clip, key)
            last = jnp.asarray(clip.first + clip.length - 1)[file]
            end = [jnp.asarray(t)[last] for t in (clip.qpos, clip.qvel, clip.clearance)]
            if robot.info.feet:
                end[:2] = _moved_to(qpos, end[0], end[1], *robot.root)
            qpos, qvel, gap = jax.tree.map(partial(jnp.where, switches), end, [qpos, qvel, gap])
        qpos = jnp.where(in_qpos, qpos, state.qpos)
        qvel = jnp.where(own[model.dof_jntid], qvel, state.qvel)
        joints_key, base_key = jax.random.split(key)
        qpos = events.reset_joints(
            state.with_physics(qpos=qpos), joints_key, self.joint_offset, 0
        ).qpos
        if robot.info.feet:
            position, velocity = robot.root
            qpos = qpos.at[position + 2].add(jnp.maximum(-gap, 0))
            qvel = qvel.at[velocity : velocity + 6].add(
                self.speed * events.uniform(base_key, (-1, 1), (6,))
            )
        return state.with_physics(qpos=qpos, qvel=qvel)

    def value(self, state: State, memory: Memory) -> jax.Array:
        """The command, in rad and rad/s, in the order of the robot's joints."""
        clip, robot = clip_of(state), state.robot
        angles = (clip.qpos[:, robot.qpos_ids] - robot.default_pose) * robot.has_angle
        table = np.hstack([angles, clip.qvel[:, robot.dof_ids]], dtype=np.float32)
        return jnp.asarray(table)[frame(state, 1)]

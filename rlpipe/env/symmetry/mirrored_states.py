"""Random states of a task's world with their mirror images, and the images of model fields."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.env.task.bound import BoundTask
from rlpipe.physics.compiling import options_for
from rlpipe.physics.interface import Physics
from rlpipe.robots.geometry import Joint
from rlpipe.scene.reflection import Reflection
from rlpipe.scene.terrain.ground import Ground

ROAM_M, SPEED = 10.0, 3.0  # how far a state may be from the start; its m/s and rad/s, at most
HILLS_M = 15.0  # from the start to the edge of the terrain that terms are tested on
WORLD_VECTORS = ("opt.gravity", "opt.wind", "opt.magnetic", "mocap_pos")
BODY_VECTORS = ("body_ipos", "body_pos", "geom_pos", "jnt_pos")  # each in the frame of some body
RANGES = ("jnt_range", "jnt_actfrcrange", "actuator_forcerange", "actuator_ctrlrange")


class MirroredStates:
    """Random states and their mirror images: `pairs` is a tree of arrays (2, count, ...).

    The states range from near the default pose to far from it, and most have a foot on the ground.
    """

    def __init__(self, task: BoundTask, mirror: Reflection, count: int) -> None:
        self.task, self.mirror, self.rng = task, mirror, np.random.default_rng(0)
        rng, (order, sign) = self.rng, mirror.action
        sizes = np.exp(rng.uniform(np.log(0.03), np.log(2), (count, 1)))
        actions = sizes * rng.uniform(-2, 2, (2, count, len(order)))
        actions = np.stack([actions, actions[..., order] * sign], axis=1).astype(np.float32)
        # In a mirror, most gaits' clock is half a period on, which need not be a whole step.
        info = mirror.robot.info
        half = info.gait_period * (info.mirror_shift != 0) / 2 / task.config.control_dt
        step = rng.integers(1, max(2, task.episode_steps - int(half) - 1), count)
        self.pairs: dict[str, Any] = {
            "physics": self._physics(sizes, actions[0]),
            "actions": actions.transpose(1, 2, 0, 3),
            "step": np.stack([step, step]).astype(np.int32),
            "lead": np.array([[0], [half]], np.float32).repeat(count, axis=1),
            "terminated": np.stack([rng.random(count) < 0.1] * 2),
            "key": np.stack([rng.integers(2**32, size=(count, 2), dtype=np.uint32)] * 2),
        }
        self.pairs["before"] = jax.tree.map(lambda a: np.roll(a, 1, axis=1), self.pairs["physics"])

    def repeated(self, times: int) -> dict[str, Any]:
        """The pairs repeated so many times, each state with a random key of its own."""
        pairs = jax.tree.map(lambda leaf: np.concatenate([leaf] * times, axis=1), self.pairs)
        return pairs | {"key": self.rng.integers(2**32, size=pairs["key"].shape, dtype=np.uint32)}

    def state(self, sample: dict[str, Any], commands: Any = None, memory: Any = None) -> State:
        """One row of `pairs` as terms see it, with these commands and their memories."""
        blank, (action, previous) = self.task.blank(), sample["actions"]
        template = self.task.template
        state = _HalfStride(
            physics=sample["physics"],
            fields={},
            agents=blank.agents,
            persistent=blank.persistent.replace(key=sample["key"]),
            memory={name: jnp.zeros(leaf.shape) for name, leaf in template.memory.items()},
            step=sample["step"],
            age=sample["step"],
            phase=blank.phase,
            terminated=sample["terminated"],
            scene=blank.scene,
            lead=sample["lead"],
        )
        given = {"commands": commands or {}, "command_memory": memory or {}}
        return state.with_agent(action=action, previous_action=previous, **given)

    def displacement(self, qpos: jax.Array) -> jax.Array:
        """The distance (nv,) from the default pose of hinges, slides and free bodies' positions."""
        model, away = self.mirror.model, qpos - self.mirror.home.qpos
        kinds = model.jnt_type[model.dof_jntid]
        within = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
        counted = (kinds != int(Joint.mjJNT_BALL)) & (within < 3)
        return away[model.jnt_qposadr[model.dof_jntid] + within] * counted

    def lean(self, state: State) -> jax.Array:
        """The base's roll and pitch, in a vector (6,) that is laid out like its part of qvel."""
        ahead, left, _ = kinematics.unrotate(state.base_quat, jnp.array([0.0, 0.0, 1.0]))
        return jnp.zeros(6).at[3:5].set(jnp.stack([left, -ahead]))

    def _physics(self, sizes: np.ndarray, actions: np.ndarray) -> Physics:
        """Draw the states and their images, and compute what an engine would report of each."""
        mirror, model, rng, robot = self.mirror, self.mirror.model, self.rng, self.mirror.robot
        count, (place, speed) = len(sizes), robot.root
        slides = model.jnt_type[model.dof_jntid] == int(Joint.mjJNT_SLIDE)
        steps = sizes * rng.uniform(-1, 1, (count, model.nv)) * np.where(slides, 0.1, 1)
        steps[:, speed : speed + 3] *= [ROAM_M / 2, ROAM_M / 2, 0]
        steps[::2, speed + 5] = rng.uniform(-np.pi, np.pi, len(steps[::2])) * (sizes[::2, 0] > 0.3)
        qvel = SPEED * np.sqrt(sizes) * rng.uniform(-1, 1, (count, model.nv))
        steps, qvel = (np.stack([mirror.paired(a), a @ mirror.velocities]) for a in (steps, qvel))
        qpos = np.apply_along_axis(mirror.pose, 2, steps)
        lift = rng.choice([-0.004, -0.001, 0.01, 0.1], count, p=[0.4, 0.3, 0.2, 0.1])
        qpos[..., place + 2] += lift - self._clearance(qpos[0])
        model = mirror.balanced_model()  # so that small asymmetries of the file do not show
        data = mujoco.MjData(model)
        names = "qpos", "qvel", "act", "qacc", "actuator_force", "sensordata"
        results = [np.zeros((2, count, len(getattr(data, name))), np.float32) for name in names]
        for row in np.ndindex(2, count):
            data.qpos[:], data.qvel[:], data.ctrl[:] = qpos[row], qvel[row], model.key("home").ctrl
            data.ctrl[robot.actuator_ids] += actions[row] * robot.info.action_scale
            mujoco.mj_forward(model, data)
            for name, result in zip(names, results, strict=True):
                result[row] = getattr(data, name)
        return Physics(*map(jnp.asarray, [*results, np.zeros((2, count), np.float32)]))

    def _clearance(self, qpos: np.ndarray) -> np.ndarray:
        """The height in m of the lowest foot above the ground, for each row."""

        def lowest(qpos: jax.Array) -> jax.Array:
            return self.task.blank().with_physics(qpos=qpos).feet.height.min()

        return np.asarray(jax.jit(jax.vmap(lowest), compiler_options=options_for())(qpos))


class _HalfStride(State):
    """A state whose `time` is ahead of its `step`, by `lead` control steps."""

    lead: jax.Array | float = 0

    @property
    def time(self) -> jax.Array:
        return (self.step + self.lead) * self.scene.control_dt


def mirrored_hills(mirror: Reflection) -> Ground:
    """Hills that are their own mirror image, to stand in for a terrain that favours no side."""
    x, y = np.meshgrid(*[np.linspace(-HILLS_M, HILLS_M, 601)] * 2)
    points = np.dstack([x, y, 0 * x])
    aside, ahead = points @ mirror.normal, points @ np.cross(mirror.normal, [0, 0, 1])
    heights = (np.cos(2 * aside) + np.sin(2 * ahead)) / 8
    return Ground(mirror.origin[:2], np.full(2, HILLS_M), heights)


def field_image(mirror: Reflection, name: str, values: np.ndarray, mirrored: bool) -> np.ndarray:
    """Flatten changes (draws, ...) of a model field, of "qpos" or of "qvel" to (draws, n).

    They are put in a form in which the two sides can be compared, and then `mirrored` or not.
    """
    model, home, prefix = mirror.model, mirror.home, name.partition("_")[0]
    if name in ("qpos", "qvel", "qfrc_applied"):
        return values @ mirror.velocities if mirrored else mirror.paired(values)
    if name == "qpos0":
        prefix, values = "jnt", values[:, model.jnt_qposadr]
    table = values.reshape(len(values), 1 if name.startswith("opt.") else values.shape[1], -1)
    order, sign = _partners(mirror, prefix, table.shape[1])
    if name in BODY_VECTORS:
        owners = {"body_pos": model.body_parentid, "geom_pos": model.geom_bodyid}
        frames = (owners | {"jnt_pos": model.jnt_bodyid}).get(name, np.arange(model.nbody))
        table = np.einsum("rij,drj->dri", home.xmat[frames].reshape(-1, 3, 3), table)
    elif name in ("body_inertia", "geom_size"):  # the order of their axes is the file's choice
        table = table.sum(axis=2, keepdims=True)
    if mirrored:
        table = table[:, order]
        if name in (*BODY_VECTORS, *WORLD_VECTORS):
            table = table @ mirror.matrix
        elif name == "xfrc_applied":
            table = np.dstack([table[..., :3] @ mirror.matrix, -table[..., 3:] @ mirror.matrix])
        elif name in (*RANGES, "qpos0"):
            table = np.where(sign[:, None] < 0, -table[..., ::-1], table)
    return table.reshape(len(table), -1)


def _partners(mirror: Reflection, prefix: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a field, its partner's row and the sign between them."""
    model, ones = mirror.model, np.ones(rows)
    if prefix in ("jnt", "actuator"):
        return mirror.joints if prefix == "jnt" else mirror.actuators
    if prefix in ("body", "xfrc", "geom"):
        return mirror.geoms if prefix == "geom" else mirror.bodies, ones
    if prefix == "dof":
        return mirror.dofs, ones
    if prefix == "mocap":
        partners = model.body_mocapid[mirror.bodies[model.body_mocapid >= 0]]
        return np.where(partners >= 0, partners, np.arange(rows)), ones
    return np.arange(rows), ones

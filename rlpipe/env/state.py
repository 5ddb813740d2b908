"""`State`: one world as a term sees it. docs/tasks.md lists its public attributes."""

from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.env import ground, kinematics
from rlpipe.env.kinematics import Motion
from rlpipe.errors import UserError, suggest
from rlpipe.physics.fields import as_compiled, nominal, require_variable
from rlpipe.physics.interface import Fields, Physics
from rlpipe.robots.robot import Robot
from rlpipe.scene import contacts
from rlpipe.scene.scene import Scene

MAX_SINK_M = 0.03  # scenery whose top is further above a foot than this is not that foot's ground
PIT_HEIGHTS = 2.8  # ground more than this many standing heights under the base is out of reach


class Feet(NamedTuple):
    """The point of each foot's sole that is nearest to the ground, with one row per foot."""

    pos: jax.Array  # m, world frame
    vel: jax.Array  # m/s, world frame
    height: jax.Array  # m above the ground
    contact: jax.Array  # on the ground, or touching an entity in the last substep


class Support(NamedTuple):
    """The ground under a robot, smoothed over its footprint."""

    height: jax.Array  # m, of the base above it
    slope: jax.Array  # rise over run, along the heading


class Contact(NamedTuple):
    """A declared contact in the last substep, a row per foot, body or geom of its first set."""

    touch: jax.Array  # bool
    force: jax.Array  # N, world frame: the second set's net force on each member of the first


class AgentState(struct.PyTreeNode):
    """The part of a world's state that belongs to one agent."""

    action: jax.Array
    previous_action: jax.Array
    commands: dict[str, jax.Array]
    sent: jax.Array  # the latest actions that reached the motors, newest first
    latency: jax.Array  # in control steps
    encoder_bias: jax.Array
    frames: dict[str, jax.Array]  # past observations, for delay and history
    delay: jax.Array  # in [0, 1): this episode's place in each observation's range of delays
    episode_return: jax.Array
    command_memory: dict[str, Any]


class Persistent(struct.PyTreeNode):
    """The part of a world that outlives its episodes."""

    key: jax.Array  # the state of the world's random generator
    fields: Fields  # the values after the start-up events, of fields that later events change
    level: jax.Array  # of the terrain
    origin: jax.Array  # where the episode began
    fell: jax.Array  # whether the previous episode ended in a termination
    distance: jax.Array  # m between the previous episode's start and its end
    kind: jax.Array  # of ground: an index into terrain.tiles, or -1 until one is drawn
    way: jax.Array  # (2,): the m commanded in this episode, and the m covered in that direction
    # Commands that a script or a viewer has set, by name. Where one is NaN, the task draws it.
    held: dict[str, jax.Array] = field(default_factory=dict)


class State(struct.PyTreeNode):
    """One world, as the agent `index` sees it."""

    physics: Physics
    fields: Fields
    agents: tuple[AgentState, ...]
    persistent: Persistent
    memory: dict[str, jax.Array]
    step: jax.Array  # the episode's clock, in control steps
    age: jax.Array  # steps since the reset; less than `step` in a staggered first episode
    phase: jax.Array  # in [0, 1): shifts this episode's interval events
    terminated: jax.Array
    scene: Scene = struct.field(pytree_node=False)
    index: int = struct.field(pytree_node=False, default=0)
    inner: Any = None  # the state of a trained policy that is an action term

    @property
    def qpos(self) -> jax.Array:
        """MuJoCo's generalised positions."""
        return self.physics.qpos

    @property
    def qvel(self) -> jax.Array:
        """MuJoCo's generalised velocities."""
        return self.physics.qvel

    @property
    def time(self) -> jax.Array:
        """The episode's clock, in s."""
        return self.step * self.scene.control_dt

    def staggered_step(self, period: int) -> jax.Array:
        """`step` plus a random offset within `period`, which is drawn for each episode."""
        return self.step + (self.phase * period).astype(int)

    @property
    def robot(self) -> Robot:
        """This agent's robot."""
        return self.scene.robots[self.index]

    @property
    def agent(self) -> AgentState:
        """This agent's own state."""
        return self.agents[self.index]

    @property
    def opponent(self) -> "State":
        """The same world, as the other agent sees it."""
        return self.replace(index=1 - self.index)

    @property
    def action(self) -> jax.Array:
        """The latest action, after clipping."""
        return self.agent.action

    @property
    def previous_action(self) -> jax.Array:
        """The action before the latest."""
        return self.agent.previous_action

    @property
    def commands(self) -> dict[str, jax.Array]:
        """The commands by name."""
        return self.agent.commands

    @property
    def command_memory(self) -> dict[str, Any]:
        """The memory of each command that has one, by name."""
        return self.agent.command_memory

    @property
    def command(self) -> jax.Array:
        """All commands, joined in the order of their names."""
        if not self.commands:
            raise UserError("the task has no commands. Add one, or set this term to null.")
        return jnp.concatenate([self.commands[name] for name in sorted(self.commands)])

    @property
    def joint_pos(self) -> jax.Array:
        """The positions of the policy's joints, in rad or m."""
        return self.qpos[self.robot.qpos_ids]

    @property
    def joint_vel(self) -> jax.Array:
        """The velocities of the policy's joints, in rad/s or m/s."""
        return self.qvel[self.robot.dof_ids]

    @property
    def actuator_force(self) -> jax.Array:
        """The forces of the policy's actuators, in N m or N."""
        return self.physics.actuator_force[self.robot.actuator_ids]

    @property
    def base_pos(self) -> jax.Array:
        """The base's position in m, world frame."""
        return self.qpos[self.robot.root[0] :][:3]

    @property
    def base_quat(self) -> jax.Array:
        """The base's orientation (w, x, y, z), world frame."""
        return self.qpos[self.robot.root[0] :][3:7]

    @property
    def base_lin_vel(self) -> jax.Array:
        """The base's linear velocity in m/s, base frame."""
        return kinematics.unrotate(self.base_quat, self.qvel[self.robot.root[1] :][:3])

    @property
    def base_ang_vel(self) -> jax.Array:
        """The base's angular velocity in rad/s, base frame."""
        return self.qvel[self.robot.root[1] :][3:6]

    @property
    def projected_gravity(self) -> jax.Array:
        """The direction of gravity, a unit vector in the base frame."""
        return kinematics.unrotate(self.base_quat, jnp.array([0.0, 0.0, -1.0]))

    @property
    def base_height(self) -> jax.Array:
        """The base's height above the ground, in m."""
        return self.base_pos[2] - self.ground_height(self.base_pos[:2], self.base_pos[2])

    @cached_property
    def support(self) -> Support:
        """The line that fits the ground under the robot, along its heading."""
        if self.scene.is_level:
            return Support(self.base_height, jnp.zeros(()))
        height, (ahead, left) = self.robot.info.height, kinematics.heading(self.base_quat)
        length, width = np.maximum(np.abs(self.robot.footprint).max(axis=0), 0.2 * height)
        along, across = np.linspace(-1.5, 1.5, 7) * length, np.array([-width, width])
        points = self.base_pos[:2] + along[:, None, None] * ahead + across[:, None] * left
        depths = self.base_pos[2] - self.ground_height(points)
        # Leave out pits and walls, which cannot support a foot.
        bears = (depths < PIT_HEIGHTS * height) & (depths > -height)
        mean = jnp.where(bears.any(), jnp.mean(depths, where=bears), self.base_height)
        rises = jnp.where(bears, mean - depths, 0).mean(axis=1)
        return Support(mean, jnp.sum(rises * along) / np.sum(along**2))

    @cached_property
    def feet(self) -> Feet:
        """The position, velocity, height and contact of each foot."""
        if not (feet := self.robot.info.feet):
            raise UserError("the robot has no feet. They are inferred only with task.body=legged.")
        count = max(len(foot.spheres) for foot in feet)
        spheres = np.array([np.resize(foot.spheres, (count, 4)) for foot in feet], np.float32)
        frames = Motion(*(part[:, None] for part in self.bodies([foot.body for foot in feet])))
        centres = frames.shifted(spheres[..., :3])
        down = spheres[..., 3:] * np.array([0, 0, -1], np.float32)
        pos, vel = centres.pos + down, centres.lin_vel + jnp.cross(centres.ang_vel, down)
        heights = pos[..., 2] - self.ground_height(pos[..., :2], pos[..., 2] + MAX_SINK_M)
        lowest = jax.nn.one_hot(heights.argmin(axis=1), count)[..., None]
        height = heights.min(axis=1)
        # A soft contact carries load from the first millimetre of overlap.
        contact = height < 0.002
        if (self.index, contacts.FEET) in self.scene.contacts:
            contact |= self.contact(contacts.FEET).touch
        return Feet((pos * lowest).sum(1), (vel * lowest).sum(1), height, contact)

    @cached_property
    def tip(self) -> Motion:
        """The end effector's pose and velocity, world frame."""
        if not self.robot.info.hand:
            raise UserError(
                "the robot has no end effector. Set task.body=arm; or for a legged robot, name its "
                "own in robot.end_effector, or attach an arm with task.whole_body=true."
            )
        return self.body(self.robot.info.hand).shifted(np.array(self.robot.info.tip, np.float32))

    def bodies(self, names: list[str]) -> Motion:
        """The poses and velocities of some bodies, world frame, with one row each."""
        model = self.scene.model
        if (ids := tuple(model.body(name).id for name in names)) not in self._motions:
            motion = kinematics.body_motion(
                model, self._field_with_mocap, self.qpos, self.qvel, ids
            )
            self._motions[ids] = motion
        return self._motions[ids]

    @cached_property
    def _motions(self) -> dict[tuple[int, ...], Motion]:
        """A cache for `bodies`, since XLA would repeat the computation for each term."""
        return {}

    def _field_with_mocap(self, name: str) -> jax.Array:
        """Like `field`, but `body_pos` and `body_quat` hold the mocap bodies' current poses."""
        moved = self.fields.get(name.replace("body_", "mocap_")) if "body_" in name else None
        if moved is None:
            return self.field(name)
        return self.field(name).at[np.flatnonzero(self.scene.model.body_mocapid >= 0)].set(moved)

    def body(self, name: str) -> Motion:
        """One body's pose and velocity, world frame."""
        return Motion(*(part[0] for part in self.bodies([name])))

    def sensor(self, name: str) -> jax.Array:
        """A sensor that robot.sensors lists, as of the last substep."""
        sensor = self.scene.model.sensor(name)
        return self.physics.sensordata[sensor.adr[0] :][: sensor.dim[0]]

    def depth(self, camera: str) -> jax.Array:
        """(height, width): a camera's latest frame, in m. Without a reading, a pixel is 0 or -1."""
        if camera not in self.scene.cameras:
            known = self.scene.cameras
            raise UserError(f"task.cameras has no '{camera}'. {suggest(camera, known)}")
        shape = self.scene.cameras[camera].config.resolution[::-1]
        return self.agent.frames.get(f"cameras.{camera}.image", jnp.zeros(shape)).reshape(shape)

    def contact(self, name: str) -> Contact:
        """A contact that `task.contacts` declares. Right after a reset, nothing touches."""
        if (self.index, name) not in self.scene.contacts:
            known = [key for _, key in self.scene.contacts if key != contacts.FEET]
            raise UserError(f"task.contacts has no '{name}'. {suggest(name, known)}")
        counts, signs = self.scene.contacts[self.index, name]
        width = contacts.WIDTH
        readings = self.physics.sensordata[-width * counts.shape[1] :].reshape(-1, width)
        return Contact(counts @ readings[:, 0] > 0, signs @ readings[:, 1:])

    def ground_height(self, xy: jax.Array, below: jax.Array | None = None) -> jax.Array:
        """The height in m of the floor, the terrain or the fixed scenery, at points (..., 2).

        By default, geoms that are over the base, such as a ceiling, are ignored. With the heights
        `below`, of shape (...), geoms whose top is higher than those are ignored instead. A part of
        a terrain's mesh is ignored if its underside is over `below`, or by default over the base.
        """
        model, floor, geoms = self.scene.model, self.scene.ground, self.scene.scenery
        xy = jnp.asarray(xy, jnp.float32)
        if relief := self.scene.relief:
            level = relief.height(xy, self.base_pos[2] if below is None else below, jnp)
        else:
            level = jnp.full(
                xy.shape[:-1], self.fields.get("geom_pos", model.geom_pos)[floor, 2], xy.dtype
            )
        if not len(geoms):
            return level
        tops = self._scenery_tops(xy)
        if below is None:
            base = self.body(self.robot.info.base).pos
            counts = self._scenery_tops(base[:2]) <= base[2]
        else:
            counts = tops <= jnp.asarray(below)[..., None]
        # Nothing gets beneath a plane or a height field, so those count wherever the robot is.
        counts |= np.isin(model.geom_type[geoms], contacts.FLOORS)
        highest = jnp.where(counts, tops, -np.inf).max(axis=-1)
        return highest if floor in geoms else jnp.maximum(highest, level)

    def _scenery_tops(self, xy: jax.Array) -> jax.Array:
        model, geoms = self.scene.model, self.scene.scenery
        pos, quat, size = (self.field(f"geom_{name}")[geoms] for name in ("pos", "quat", "size"))
        pos, quat = ground.in_world(
            model, self._field_with_mocap, model.geom_bodyid[geoms], pos, quat
        )
        return ground.tops(model, geoms, pos, quat, size, xy)

    def field(self, name: str) -> jax.Array:
        """This world's value of an MjModel field."""
        if name in self.fields:
            return self.fields[name]
        return jnp.asarray(nominal(self.scene.model, name))

    def recall(self, name: str, shape: tuple[int, ...] = ()) -> jax.Array:
        """What an event last remembered under this name. It is zero when an episode starts."""
        return self.memory.get(name, jnp.zeros(shape))

    def remember(self, name: str, value: jax.Array) -> "State":
        """Store a value under a name until the episode ends. `recall` reads it."""
        return self.replace(memory={**self.memory, name: jnp.asarray(value, jnp.float32)})

    def with_field(self, name: str, value: jax.Array) -> "State":
        """Set this world's value of an MjModel field."""
        require_variable(name)
        value = jnp.broadcast_to(value, self.field(name).shape).astype(jnp.float32)
        return self.replace(fields={**self.fields, name: as_compiled(name, value)})

    def with_force(self, body: str, force: Any, torque: Any = (0, 0, 0)) -> "State":
        """Push a body at its centre of mass, in N and N m in the world frame, until changed."""
        wrench = jnp.concatenate([jnp.asarray(force), jnp.asarray(torque)], dtype=jnp.float32)
        applied = self.field("xfrc_applied").at[self.scene.model.body(body).id].set(wrench)
        return self.with_field("xfrc_applied", applied)

    def with_mocap(self, body: str, pos: Any = None, quat: Any = None) -> "State":
        """Move a mocap body: m and (w, x, y, z), world frame. A reset puts it back."""
        state, (row,) = self, self.scene.model.body(body).mocapid
        if row < 0:
            raise UserError(f"'{body}' is not a mocap body. Give its entity `motion: mocap`.")
        for name, value in {"mocap_pos": pos, "mocap_quat": quat}.items():
            if value is not None:
                state = state.with_field(name, self.field(name).at[row].set(jnp.asarray(value)))
        return state

    def with_physics(self, **changes: jax.Array) -> "State":
        """Set `qpos`, `qvel` or `act`, whole."""
        changes = {name: jnp.asarray(value, jnp.float32) for name, value in changes.items()}
        return self.replace(physics=self.physics.replace(**changes))

    def with_agent(self, **changes: Any) -> "State":
        """Replace fields of this agent's own state."""
        agents = list(self.agents)
        agents[self.index] = self.agent.replace(**changes)
        return self.replace(agents=tuple(agents))

    def views(self) -> list["State"]:
        """The world as each agent sees it."""
        indices = range(len(self.agents))
        return [self if index == self.index else self.replace(index=index) for index in indices]

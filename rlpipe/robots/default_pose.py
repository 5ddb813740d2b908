"""Finding a robot's base, feet or hand, and putting it into its default pose."""

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots import adapt, geometry, reframe, stage, standing
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer import anatomy, linkage, motors, pose, stance
from rlpipe.robots.infer.anatomy import Parts
from rlpipe.robots.infer.hand import find_tip
from rlpipe.robots.load import inertia, source
from rlpipe.robots.names import matching, names_of


def pose_robot(draft: Draft, body: str, config: RobotConfig) -> Parts:
    """Mount and pose the robot as `task.body` asks: "legged", "arm" or "plain"."""
    spec, changes = draft.spec, draft.changes
    reframe.lift_floor(spec, changes)
    _set_ranges(draft, config)
    model, _ = draft.compile()
    base = model.body(anatomy.find_base(model, config)).name
    keyed = _take_keyframe(draft, model, config)
    if body == "plain":
        return Parts(base, feet=[], hand=None, axes={})
    if body == "arm":
        stage.mount(spec, base, floating=False, changes=changes)
        return Parts(base, feet=[], hand=_ready_arm(draft, base, config, keyed), axes={})
    if not config.base:
        base = reframe.drop_empty_root(spec, base, changes)
    stage.mount(spec, base, floating=True, changes=changes)
    adapt.ensure_colliders(spec, model, model.body(base).id, changes)
    reframe.flatten_slab(spec, changes)
    inertia.repair_placeholders(spec, *draft.compile(), base, changes)
    axes = standing.turn_upright(draft, base, config)
    return Parts(base, feet=standing.stand(draft, base, config, keyed), hand=None, axes=axes)


def _set_ranges(draft: Draft, config: RobotConfig) -> None:
    """Apply `robot.joint_range`, converted to degrees if the file gives its angles in degrees."""
    model = source.compile_spec(draft.spec) if config.joint_range else None
    for pattern, bounds in config.joint_range.items():
        for name in matching([pattern], names_of(model, "joint"), "robot.joint_range"):
            joint = draft.spec.joint(name)
            degrees = joint.compiler.degree and joint.type != geometry.Joint.mjJNT_SLIDE
            joint.limited, joint.range = 1, np.degrees(bounds) if degrees else bounds
        draft.changes.append(f"The range of {pattern} is {list(bounds)} (robot.joint_range).")


def _take_keyframe(draft: Draft, model: mujoco.MjModel, config: RobotConfig) -> bool:
    """Pose the draft from the file's keyframe, then delete all keyframes. True if it had one."""
    key = pose.find_keyframe(model, config.keyframe)
    qpos = pose.inside_limits(model, model.qpos0) if key is None else model.key_qpos[key]
    draft.set_pose(model, pose.with_overrides(model, qpos, config))
    if key is not None:
        controls = enumerate(model.key_ctrl[key])
        draft.controls = {model.actuator(index).name: value for index, value in controls}
    draft.delete_keyframes()
    return key is not None


def _ready_arm(
    draft: Draft, base_name: str, config: RobotConfig, keyed: bool
) -> tuple[str, np.ndarray]:
    """Give an arm a pose for reaching unless it has one. Returns its hand and its tool point."""
    model, data = draft.compile()
    hand, point = find_tip(model, model.body(base_name).id, config)
    if not keyed or np.allclose(data.qpos, model.qpos0):
        ready = pose.ready_to_reach(model, data.qpos, hand, point)
        ready = pose.with_overrides(model, ready, config)
        if linkage.loops(model):
            driven = [motor.joint for motor in motors.find_motors(model, data)]
            ready = stance.close_loops(model, ready, driven)
        draft.set_pose(model, ready)
    return model.body(hand).name, point

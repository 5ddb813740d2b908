"""Terms for following a commanded velocity (vx, vy, yaw rate) with any number of legs.

Configs name them here, as in `rlpipe.tasks.walking.tilt`.
"""

from rlpipe.tasks.walking.balance import (
    bounce,
    collapsed,
    height_error,
    leap,
    stumble,
    tilt,
    tipped,
    wobble,
)
from rlpipe.tasks.walking.commands import HeadingCommand, velocity_command
from rlpipe.tasks.walking.feet import (
    air_time,
    contact_timing,
    foot_height,
    foot_height_error,
    foot_slip,
    gait_phase,
    scuffing,
    time_swings,
)
from rlpipe.tasks.walking.stopping import braking, idle_action, stand_still, standing
from rlpipe.tasks.walking.tracking import (
    actual_arrow,
    commanded_arrow,
    track_velocity,
    track_yaw_rate,
    velocity_error,
    yaw_error,
)

__all__ = [
    "HeadingCommand",
    "actual_arrow",
    "air_time",
    "bounce",
    "braking",
    "collapsed",
    "commanded_arrow",
    "contact_timing",
    "foot_height",
    "foot_height_error",
    "foot_slip",
    "gait_phase",
    "height_error",
    "idle_action",
    "leap",
    "scuffing",
    "stand_still",
    "standing",
    "stumble",
    "tilt",
    "time_swings",
    "tipped",
    "track_velocity",
    "track_yaw_rate",
    "velocity_command",
    "velocity_error",
    "wobble",
    "yaw_error",
]

"""Walk an exported policy forwards, with the control loop in its play.py.

python examples/deploy.py RUN/export
"""

import runpy
import sys
from pathlib import Path

export = Path(sys.argv[1])
robot = runpy.run_path(str(export / "play.py"))["Policy"](export)
robot.reset()
robot.commands["velocity"][:] = [0.8, 0, 0]
while robot.data.time < 10:
    robot.step()
print(f"Walked {robot.data.qpos[0]:.2f} m in {robot.data.time:.0f} s.")

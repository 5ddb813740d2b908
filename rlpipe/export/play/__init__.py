"""The parts of an export's play.py, which needs only numpy, mujoco and onnxruntime.

`script` joins loop.py with the part for one kind of task. So the parts import nothing of rlpipe's
but each other, and only in lines that begin with `from rlpipe`.
"""

import ast
import inspect
from pathlib import Path

from rlpipe.export.play import arm, imitation, loop, navigation, objects, sumo, walking

MAIN = '\n\nif __name__ == "__main__":\n    main(Policy)\n'


def player_for(info: dict) -> type[loop.Player]:
    """The class that plays the export whose policy.json this is."""
    terms = {target.removeprefix("rlpipe.tasks.") for target in info["terms"].values()}
    signs = {
        imitation.Imitator: "clip" in info,
        objects.Manipulator: "object" in info.get("half_sizes", {}) and "goal" in info["commands"],
        navigation.Navigator: "navigate.goal_offset" in terms,
        sumo.Wrestler: "sumo.own_motion" in terms,
        walking.Walker: "velocity" in info["commands"] and "feet" in info,
        walking.Riser: info["task"] == "getup",
        arm.Reacher: "reach.target_offset" in terms,
    }
    return next((kind for kind, holds in signs.items() if holds), loop.Player)


def script(kind: type[loop.Player]) -> str:
    """The text of a play.py, in which that class has the name `Policy`."""
    files = dict.fromkeys(Path(inspect.getfile(base)) for base in kind.__mro__[-2::-1])
    first, *rest = (file.read_text(encoding="utf-8") for file in files)
    for text in rest:  # without its docstring and imports, which loop.py's cover
        body = ast.parse(text).body
        last = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)][-1]
        first += "\n\n" + "\n".join(text.splitlines()[last.end_lineno :]).strip() + "\n"
    return f"{first}\n\nPolicy = {kind.__name__}\n{MAIN}"

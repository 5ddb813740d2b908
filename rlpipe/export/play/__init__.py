"""The parts of an export's play.py, which needs only numpy, mujoco and onnxruntime.

`script` joins loop.py with the modules for one kind of task, and drops their imports. So those
modules may import only each other, and what loop.py imports.
"""

import ast
import inspect
from pathlib import Path

from rlpipe.export.play import arm, cartpole, imitation, loop, navigation, objects, sumo, walking

MAIN = '\n\nif __name__ == "__main__":\n    main(Policy)\n'


def player_for(info: dict) -> type[loop.Player]:
    """The `Player` class that suits an export, given the content of its policy.json."""
    terms = {target.removeprefix("rlpipe.tasks.") for target in info["terms"].values()}
    suits = {
        imitation.Imitator: "clip" in info,
        objects.Manipulator: "object" in info.get("half_sizes", {}) and "goal" in info["commands"],
        navigation.Navigator: "navigate.goal_offset" in terms,
        sumo.Wrestler: "sumo.own_motion" in terms,
        walking.Walker: info["commands"].get("velocity") == 3 and "feet" in info,
        walking.Riser: info["task"] == "getup",
        arm.Reacher: "reach.target_offset" in terms,
        cartpole.Cartpole: bool(terms & {"cartpole.position", "cartpole.velocity"}),
        walking.Legged: "feet" in info,
    }
    return next((kind for kind, does in suits.items() if does), loop.Player)


def script(kind: type[loop.Player]) -> str:
    """The text of a play.py, in which the class `kind` has the name `Policy`."""
    files = dict.fromkeys(Path(inspect.getfile(base)) for base in kind.__mro__[-2::-1])
    first, *rest = (file.read_text(encoding="utf-8") for file in files)
    for text in rest:  # without its docstring and imports, which loop.py's cover
        body = ast.parse(text).body
        last = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)][-1]
        first += "\n\n" + "\n".join(text.splitlines()[last.end_lineno :]).strip() + "\n"
    return f"{first}\n\nPolicy = {kind.__name__}\n{MAIN}"

"""What a lab needs beyond flat ground, all at once, on the engines that serve GPUs."""

import pytest
from support import TINY, cli, incidents_of, rows_of, steps

RAMP = "key:task.commands.velocity.vx,start:[0,0],end:[-1,1],until:512"
WALKING = [
    *("task=walking", "network=gru", "terrain=rough", "terrain.levels=2", "realism=hardware"),
    f"+task.curriculum.speed={{_target_:rlpipe.env.curricula.by_steps,{RAMP}}}",
]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mjx", "warp"])
@pytest.mark.parametrize(
    ("task", "metric"), [(WALKING, "curriculum/speed"), (["task=sumo"], "league/snapshots")]
)
def test_every_feature_trains_on_every_engine(tmp_path, engine, task, metric):
    task = [*task, "terrain.solid=false"] if task is WALKING and engine == "mjx" else task
    cli(*task, *TINY[1:], f"physics={engine}", steps(4), "exp_dir=run", cwd=tmp_path)
    rows = rows_of(tmp_path / "run")
    assert len(rows) == 4 and rows[-1][metric] > 0 and not incidents_of(tmp_path / "run")
    assert (tmp_path / "run/export/policy.onnx").exists()

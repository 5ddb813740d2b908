import shutil

import numpy as np
import pytest

from rlpipe.runs import checkpoints
from rlpipe.runs.metrics import append_row, drop_rows_after, read_rows


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for step in (2**31, 2**33):
        checkpoints.write(
            folder / str(step), step, {"a.b": np.full(99, step), "none": np.zeros(0)}, {"n": 1}
        )
    return folder


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_damage_to_any_file_falls_back_to_the_checkpoint_before(two, tmp_path, damage, capsys):
    for index, original in enumerate(f for f in (two / str(2**33)).rglob("*") if f.is_file()):
        folder = shutil.copytree(two, tmp_path / str(index))
        file, content = folder / original.relative_to(two), bytearray(original.read_bytes())
        content[len(content) // 2] ^= 4
        file.write_bytes(
            content if damage == "flip" else original.read_bytes()[: len(content) // 2]
        )
        if damage == "delete":
            file.unlink()
        assert checkpoints.latest(folder, set_aside=True).step == 2**31
        assert "damaged" in capsys.readouterr().err and checkpoints.steps_in(folder) == [2**31]
    intact, faults = checkpoints.scan(two)
    assert intact.arrays()["a.b"][0] == 2**33 and not faults


def test_the_latest_few_and_the_best_are_kept(tmp_path):
    for step in range(1, 12):
        (tmp_path / str(step)).mkdir()
    checkpoints.prune(tmp_path, keep=3, best=2)
    assert checkpoints.steps_in(tmp_path) == [2, 9, 10, 11]


def test_a_row_cut_short_by_a_kill_is_dropped(tmp_path):
    file = tmp_path / "metrics.jsonl"
    append_row(file, {"step": 1, "undefined": float("nan")})
    file.write_text(file.read_text() + '{"step": 2}')
    drop_rows_after(file, 2)
    append_row(file, {"step": 2})
    assert list(read_rows(file)) == [{"step": 1}, {"step": 2}]

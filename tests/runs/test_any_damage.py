"""Whatever happens to one file of a run, no command crashes, and no other content is lost.

RLPIPE_DAMAGE_SEED draws other damage, and pairs the files with other commands.
"""

import itertools
import os
import random
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import incidents_of, steps
from trained_run import command, contents, copy_of_project

from rlpipe.config.compose import composition

pytestmark = pytest.mark.xdist_group("lab")

SEED = int(os.environ.get("RLPIPE_DAMAGE_SEED", 12))
KINDS = ("delete", "empty", "truncate", "garble")
LIGHT = [["status"], []]
HEAVY = [
    [steps(5), "checkpoint.keep=9"],
    ["eval"],
    ["export"],
    ["compare"],
    ["sync", "tracking=mlflow"],
    ["replay"],
    ["play", "play.viewer=video", "render.seconds=0.1"],
]
# These tell the present state, and are written anew as it changes.
CURRENT = re.compile(
    r"status\.json|about\.json|(config|launch)\.yaml|curve\.png|\..*|.*/report\.md"
)
# Damage to any other file must not even make a command refuse.
ESSENTIAL = re.compile(
    r"config\.yaml|status\.json|model/|.*/start\.json|.*/before/|.*/incident\.json"
)
LOGS = ("metrics.jsonl", "train.log")


@pytest.fixture(autouse=True)
def compose_each_config_once(monkeypatch):
    """Hydra would take most of the time, and reads nothing of the run's folder."""
    known = {}

    def remembered(overrides, sources, frozen):
        key = repr((overrides, sources, frozen))
        if key not in known:
            known[key] = composition(overrides, sources, frozen)
        return known[key]

    for module in ("config.compose", "prepare.base_config"):
        monkeypatch.setattr(f"rlpipe.{module}.composition", remembered)


def damage(file, kind, rng):
    content = bytearray(file.read_bytes())
    if kind == "garble":  # one bit, which often leaves a file that parses, or a stretch of noise
        at, length = rng.randrange(len(content)), rng.choice([1, 40])
        noise = rng.randbytes(length) if length > 1 else [content[at] ^ 1 << rng.randrange(6)]
        content[at : at + length] = noise
    ends = {"empty": 0, "truncate": rng.randrange(len(content))}
    file.write_bytes(content[: ends.get(kind)])
    if kind == "delete":
        file.unlink()


def files_of(run, rng):
    """All with content. Of the many files that a checkpoint's manifest vouches for, one."""
    names = [name for name, content in sorted(contents(run).items()) if content]
    arrays = [name for name in names if "/state/" in name]
    groups = itertools.groupby(arrays, key=lambda name: name.partition("/state/")[0])
    return [name for name in names if name not in arrays] + [rng.choice(list(g)) for _, g in groups]


def check(place, name, kind, commands, rng):
    home = Path(tempfile.mkdtemp(dir=place))  # MLflow remembers a store by its path
    run = copy_of_project(home)
    damage(run / name, kind, rng)
    before = contents(run)
    for arguments in commands:
        case = f"{kind} {name}, then rlpipe {' '.join(arguments)} (seed {SEED})"
        try:
            status, output = command(*arguments, "exp_dir=run", cwd=home)
        except Exception as error:
            raise AssertionError(f"{case}: a traceback") from error
        allowed = (0, 2) if ESSENTIAL.match(name) else (0,)
        assert status in allowed or "There is no video" in output, f"{case}: {output}"
        assert not list(run.glob("incidents/*-crash-*")), f"{case}: {output}"
        after = contents(run)
        kept, logged = set(after.values()), b"\n".join(after.values())
        for other, content in before.items():
            if other in LOGS:
                assert all(line in logged for line in content.splitlines()), f"{case}: {other}"
            elif other.startswith(".") or not content:
                continue
            elif not CURRENT.fullmatch(other):
                assert content in kept, f"{case}: lost {other}"
            else:
                assert other in after, f"{case}: lost {other}"
    shutil.rmtree(home)


@pytest.fixture
def names(tmp_path):
    run = copy_of_project(tmp_path / "whole")
    found = files_of(run, random.Random(SEED))
    assert incidents_of(run) and {"config.yaml", "export/policy.onnx", "eval.json"} < set(found)
    return found


def test_each_file_under_one_kind_of_damage(tmp_path, names):
    rng = random.Random(SEED)
    for name in names:
        check(tmp_path, name, rng.choice(KINDS), LIGHT, rng)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_file_under_each_kind_of_damage(tmp_path, names, kind):
    rng = random.Random(f"{SEED} {kind}")
    for name in names:
        check(tmp_path, name, kind, LIGHT, rng)


@pytest.mark.slow
def test_each_file_under_a_command_that_computes(tmp_path, names):
    """These take seconds each, so they share the files among them."""
    rng = random.Random(SEED)
    for name, arguments in zip(rng.sample(names, len(names)), itertools.cycle(HEAVY)):
        check(tmp_path, name, rng.choice(KINDS), [arguments], rng)

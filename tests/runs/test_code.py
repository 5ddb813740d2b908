"""Which edits count as a change of a term's code."""

import pytest

from rlpipe.runs.provenance.code import targets, users_code

FILES = {
    "lab/__init__.py": "from lab.rewards import tilt\n",
    "lab/rewards.py": '''"""Rewards."""
import numpy as np
import lab_patch
import lab_tables as tables
from . import units
from .shapes import *

SCALE = 2
SPARE = 3
KINDS = {}
KINDS["flat"] = 4

def tilt(state):
    """Lean."""
    from lab.late import offset
    return SCALE * units.gain() * bump(state) + tables.ROW[0] + offset + len(KINDS)

def other(state):
    return SPARE * np.ones(5)

if __name__ == "__main__":
    print(6)
''',
    "lab/units.py": "def gain():\n    return 7\n\ndef spare():\n    return 8\n",
    "lab/shapes.py": "def bump(x):\n    return x + 9\n\ndef dip(x):\n    return x - 10\n",
    "lab/late.py": "offset = 11\n",
    "lab_tables.py": "ROW = [12]\nCOLUMN = [13]\n",
    "lab_patch.py": "import numpy\nnumpy.seterr(over='raise')\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("target", ["lab.rewards.tilt", "lab.tilt"])
@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("lab/rewards.py", "SCALE * units", "SCALE / units", True),
        ("lab/rewards.py", "SCALE = 2", "SCALE = 2.5", True),
        ("lab/rewards.py", "= 4", "= 0", True),
        ("lab/units.py", "7", "0", True),
        ("lab/shapes.py", "9", "0", True),
        ("lab/late.py", "11", "0", True),
        ("lab_tables.py", "12", "0", True),
        ("lab_patch.py", "raise", "warn", True),
        ("lab/rewards.py", "Lean.", "The lean.", False),
        ("lab/rewards.py", "SCALE = 2", "\n# Tuned.\nSCALE = (\n    2\n)", False),
        ("lab/rewards.py", "\n", "\r\n", False),
        ("lab/rewards.py", "SPARE = 3", "SPARE = 0", False),
        ("lab/rewards.py", "ones(5)", "ones(0)", False),
        ("lab/rewards.py", "print(6)", "print(0)", False),
        ("lab/units.py", "8", "0", False),
        ("lab/shapes.py", "10", "0", False),
        ("lab_tables.py", "13", "0", False),
    ],
)
def test_only_what_a_term_uses_counts(project, target, file, old, new, counts):
    config = {"term": {"_target_": target}}
    before = users_code(config)
    assert set(before.files) == set(FILES) and old in FILES[file]
    (project / file).write_text(FILES[file].replace(old, new))
    assert (users_code(config).terms != before.terms) == counts


def test_targets_are_found_anywhere():
    values = {"a": {"_target_": "x.f", "inner": [{"_target_": "y.g"}]}, "b": {"c": 1}}
    assert dict(targets(values)) == {"a": "x.f", "a.inner.0": "y.g"}


def test_a_library_is_kept_only_for_a_target_in_it(project, monkeypatch):
    (site := project / "env/site-packages").mkdir(parents=True)
    (site / "lab_kit.py").write_text("import numpy\ndef f(x):\n    return numpy.sum(x)\n")
    (project / "lab_own.py").write_text("import lab_kit\ndef g(x):\n    return lab_kit.f(x)\n")
    monkeypatch.syspath_prepend(site)
    assert set(users_code({"_target_": "lab_own.g"}).files) == {"lab_own.py"}
    assert set(users_code({"_target_": "lab_kit.f"}).files) == {"lab_kit.py"}
    assert not users_code({"_target_": "rlpipe.env.rewards.alive"}).files

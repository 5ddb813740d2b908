"""Terms that a script or a notebook defines, and overrides as a mapping."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TINY, cli, config_of, rows_of, steps

from rlpipe.config.main_source import module_from
from rlpipe.config.overrides import from_mapping
from rlpipe.errors import UserError

SCRIPT = r'''
import dataclasses, json, sys
import numpy as np
import scipy.linalg
from math import floor as down

import rlpipe
from rlpipe.config.main_source import source_of

GAINS = {"a": (1, float("inf")), "b": np.float32([[2.5]])}
LABEL, UNUSED, HANDLE = "it's ${x} \\ \"ok\",\n", 12345, sys.stdin
half = lambda x: x / 2

@dataclasses.dataclass
class Scale:
    by: float = 3

def term(state):
    return -1

def term(state):
    """The one that counts."""
    return Scale().by * half(scipy.linalg.det(GAINS["b"])) + down(min(GAINS["a"])) + 0 * len(LABEL)

def leaky(state):
    return HANDLE.fileno()

if __name__ == "__main__":
    if sys.argv[1:]:
        rlpipe.train(*sys.argv[1:], {"task.rewards.mine": {"_target_": term, "weight": 2}})
        sys.exit()
    try:
        source_of("leaky")
    except rlpipe.errors.UserError as error:
        print(json.dumps([source_of("term"), str(error)]))
'''


def test_the_source_holds_what_the_term_uses_and_nothing_else(tmp_path):
    (tmp_path / "lab.py").write_text(SCRIPT)
    source, refusal = json.loads(subprocess.check_output([sys.executable, tmp_path / "lab.py"]))
    assert module_from(source).term(None) == 3 * 1.25 + 1
    assert not any(word in source for word in ("12345", "HANDLE", "rlpipe", "return -1"))
    assert "HANDLE, a TextIOWrapper" in refusal and "Move the term into a module" in refusal


@pytest.mark.slow
def test_a_scripts_term_trains_and_resumes_without_the_script(tmp_path):
    (tmp_path / "lab.py").write_text(SCRIPT)
    subprocess.run(
        [sys.executable, "lab.py", *TINY, steps(1), "exp_dir=run"], cwd=tmp_path, check=True
    )
    (tmp_path / "lab.py").unlink()
    cli("exp_dir=run", steps(2), cwd=tmp_path)
    assert [row["reward/mine"] for row in rows_of(tmp_path / "run")] == [9.5, 9.5]
    mine = "+task.rewards.mine={_target_:__main__.main,weight:1}"
    assert "only `rlpipe.train`" in cli(*TINY, mine, "exp_dir=other", cwd=tmp_path, status=2)


def test_a_mapping_means_what_its_overrides_do():
    term = {"_target_": np.linalg.norm, "weight": -1e-3, "names": ("a b", None), "on": True}
    values = {"task": "cartpole", "ppo": {"lr": 1e-5}, "task.rewards.mine": term, "name": "null"}
    values |= {"exp_dir": Path("my runs/a,b"), "network.actor_layers": np.array([8, 4])}
    config = config_of(*from_mapping(values))
    assert (config.ppo.lr, config.name, config.exp_dir) == (1e-5, "null", "my runs/a,b")
    mine = config.task.rewards["mine"]
    assert (mine.target, mine.params) == ("numpy.linalg.norm", {"names": ["a b", None], "on": True})
    assert config.network.actor_layers == [8, 4]
    with pytest.raises(UserError, match="defined with `def`"):
        from_mapping({"task.rewards.mine": {"_target_": lambda state: 0}})


def test_a_built_in_function_is_stored_by_its_public_name():
    from rlpipe.learn.ppo import PPO
    from rlpipe.tasks.walking import tilt

    values = {"algorithm._target_": PPO, "task.rewards.tilt._target_": tilt}
    config = config_of("task=walking", *from_mapping(values))
    assert config.algorithm.target == "rlpipe.learn.ppo.PPO"
    assert config.task.rewards["tilt"].target == "rlpipe.tasks.walking.tilt"

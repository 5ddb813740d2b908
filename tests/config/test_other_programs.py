"""Composing inside a program that uses Hydra itself, and from several threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import config_of

from rlpipe.config.compose import compose
from rlpipe.config.sources import Sources

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

import rlpipe

@dataclass
class Mine:
    worlds: int = 2

ConfigStore.instance().store("config", Mine)
ConfigStore.instance().store("cartpole", {"mine": True}, group="task")

@hydra.main(config_name="config", version_base="1.2")
def main(config):
    def worlds(count):
        return rlpipe.make_env("task=cartpole", f"num_envs={count}").num_envs

    with ThreadPoolExecutor(3) as pool:
        print(list(pool.map(worlds, range(config.worlds, config.worlds + 3))))
    own = hydra.compose("config", ["worlds=9"])
    print(own, HydraConfig.get().job.name, hydra.version.getbase())

main()
"""


@pytest.mark.slow
def test_make_env_works_in_the_threads_of_a_hydra_program_and_leaves_it_alone(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    output = subprocess.check_output(
        [sys.executable, "app.py", "worlds=4"], cwd=tmp_path, text=True
    )
    assert output.splitlines() == ["[4, 5, 6]", "{'worlds': 9} app 1.2"]


def test_threads_compose_their_own_configs():
    runs = [config_of(f"task={task}") for task in ("cartpole", "reach", "sumo")] * 2
    with ThreadPoolExecutor(len(runs)) as pool:
        configs = pool.map(lambda run: compose(["seed=3"], frozen=run), runs)
    assert [config.task for config in configs] == [run.task for run in runs]


def test_a_top_file_may_hold_hydras_own_settings(tmp_path):
    (tmp_path / "more/ppo").mkdir(parents=True)
    (tmp_path / "more/ppo/slow.yaml").write_text("defaults: [default, _self_]\nlr: 1e-5\n")
    text = f"""
defaults: [config, {{override hydra/job_logging: none}}, _self_]
hydra: {{searchpath: ['file://{tmp_path}/more'], run: {{dir: '${{hydra.job.name}}'}}}}
name: ${{now:%Y}}
"""
    (tmp_path / "mine.yaml").write_text(text)
    config = compose(["ppo=slow"], Sources(str(tmp_path), "mine"))
    assert config.ppo.lr == 1e-5 and config.name.isdecimal()
    assert config_of(f"hydra.searchpath=['file://{tmp_path}/more']", "ppo=slow").ppo.lr == 1e-5

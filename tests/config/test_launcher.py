"""From launcher.* and a site's variables to the sbatch script and its environment."""

import os
from pathlib import Path

import pytest
from support import config_of

from rlpipe.config.migrate import migrate_config
from rlpipe.config.validate import updated, validate
from rlpipe.errors import UserError
from rlpipe.launch.slurm.sbatch import script
from rlpipe.launch.slurm.site_variables import site_variables, submitting


@pytest.fixture(scope="module")
def config():
    return config_of("launcher=slurm")


@pytest.fixture
def launcher(config):
    return lambda **keys: updated(config, {f"launcher.{k}": v for k, v in keys.items()}).launcher


def options_of(launcher):
    lines = script(launcher, Path("/logs"), 1).splitlines()
    return {line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")}


def test_typed_overrides_become_sbatch_lines():
    launcher = config_of(
        *("launcher=slurm", "launcher.gres=gpu:a100:2", "launcher.mem_gb=null"),
        "+launcher.sbatch={mail-type:[END,FAIL],exclusive:true,contiguous:false,nice:1,tmp:null}",
        "+launcher.sbatch.mem_per_cpu=2G",
    ).launcher
    assert options_of(launcher) == {
        *("--gres=gpu:a100:2", "--mail-type=END,FAIL", "--exclusive", "--nice=1"),
        *("--mem-per-cpu=2G", "--job-name=rlpipe", "--nodes=1", "--ntasks-per-node=1"),
        *("--cpus-per-task=4", "--time=240", "--signal=USR2@90", "--requeue"),
        *("--output=/logs/%j_0_log.out", "--open-mode=append"),
    }


def test_a_released_config_keeps_its_script(config):
    values = config.to_dict()
    del values["format"], values["launcher"]["gres"], values["launcher"]["sbatch"]
    assert validate(migrate_config(values)).launcher == config.launcher
    assert "--mem=8192M" in options_of(config.launcher)


@pytest.mark.parametrize(
    ("keys", "count", "lines"),
    [
        ({}, 0, []),
        ({"gpus": 2}, 2, ["--gpus-per-node=2"]),
        ({"gres": "gpu"}, 1, ["--gres=gpu"]),
        ({"gres": "gpu:2080ti"}, 1, ["--gres=gpu:2080ti"]),
        ({"gres": "gpu:1g.10gb:3"}, 3, ["--gres=gpu:1g.10gb:3"]),
        ({"gres": "gpu:a:2,tmp:10G,gpu:b:1"}, 3, ["--gres=gpu:a:2,tmp:10G,gpu:b:1"]),
        ({"gres": "shard:4"}, 1, ["--gres=shard:4"]),
        ({"gres": "gpumem:20G"}, 0, ["--gres=gpumem:20G"]),
        ({"gres": "gpumem:20G", "gpus": 1}, 1, ["--gpus-per-node=1", "--gres=gpumem:20G"]),
        ({"gres": "gpu:a100:2", "gpus": 2}, 2, ["--gres=gpu:a100:2"]),
        ({"sbatch": {"gres": "gpu:4"}}, 4, ["--gres=gpu:4"]),
        ({"sbatch": {"gpus-per-node": "h100:4"}}, 4, ["--gpus-per-node=h100:4"]),
        ({"sbatch": {"gpus-per-task": 2}}, 2, ["--gpus-per-task=2"]),
        ({"sbatch": {"gpus": 6}, "nodes": 2}, 3, ["--gpus=6"]),
        ({"sbatch": {"tres-per-task": "gres/gpu=2"}}, 2, ["--tres-per-task=gres/gpu=2"]),
    ],
)
def test_gpus_are_counted_however_they_are_asked_for(launcher, keys, count, lines):
    assert launcher(**keys).gpus_per_node == count
    assert (
        sorted(options_of(launcher(**keys)) - options_of(launcher(nodes=keys.get("nodes", 1))))
        == lines
    )


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"gres": "gpu:2 --uid=0"}, "such as gpu:a100:2"),
        ({"gres": 2}, "such as gpu:a100:2"),
        ({"gres": "gpu:2", "gpus": 1}, "gpus asks for 1 and gres asks for 2"),
        ({"sbatch": {"gpus": 3}, "nodes": 2}, "does not divide among 2 nodes"),
        ({"sbatch": "--exclusive"}, "launcher.sbatch.mail-type=END"),
        ({"sbatch": {"J": "x"}}, "not the long name"),
        ({"sbatch": {"job_name": "x"}}, "finds its jobs by their name"),
        ({"sbatch": {"--no-requeue": True}}, "by being requeued"),
        ({"sbatch": {"out": "x"}}, "short for output"),
        ({"sbatch": {"time": 10}}, "set launcher.timeout_min"),
        ({"sbatch": {"comment": "a\nrm x"}}, "one line of text"),
        ({"sbatch": {"qos": "a"}, "qos": "b"}, "set only one"),
        ({"sbatch": {"mem-per-cpu": "1G"}}, "needs launcher.mem_gb=null"),
        ({"sbatch": {"mem": 0, "mem-per-gpu": "1G"}, "mem_gb": None}, "only one of"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(launcher, keys, advice):
    with pytest.raises(UserError, match=advice):
        launcher(**keys)


def test_a_site_fills_in_only_what_the_launcher_leaves_open(launcher):
    site = {
        **{"SBATCH_ACCOUNT": "lab", "SBATCH_PARTITION": "cpu", "SLURM_CONF_SERVER": "head"},
        **{"SBATCH_MEM_PER_CPU": "1G", "SBATCH_GRES": "gpu:1,tmp:5", "SBATCH_GPUS": "1"},
        **{"SBATCH_EXCLUSIVE": "", "SBATCH_EXPORT": "ALL,A=1", "SBATCH_CLUSTERS": "other"},
    }
    assert site_variables(launcher(mem_gb=None), site) == site
    chosen = launcher(partition="gpu", gpus=2, sbatch={"exclusive": False})
    assert site_variables(chosen, site) == {
        **{"SBATCH_ACCOUNT": "lab", "SLURM_CONF_SERVER": "head", "SBATCH_GRES": "tmp:5"},
        **{"SBATCH_EXPORT": "ALL,A=1", "SBATCH_CLUSTERS": "other"},
    }
    assert site_variables(chosen, {"SBATCH_EXPORT": "A=1"}) == {"SBATCH_EXPORT": "ALL,A=1"}


def test_a_job_hands_the_sites_variables_on_but_not_its_own(config, monkeypatch):
    site = {"SBATCH_ACCOUNT": "lab", "SLURM_CONF_SERVER": "head", "OTHER": "1"}
    own = ["SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURMD_NODENAME", "SRUN_CPUS_PER_TASK"]
    own += ["SBATCH_MEM_BIND_LIST", "SUBMITIT_FOLDER", "CUDA_VISIBLE_DEVICES"]
    everything = site | dict.fromkeys(own, "7")
    for name, value in everything.items():
        monkeypatch.setenv(name, value)
    with submitting(config.launcher):
        assert {name: os.environ[name] for name in everything if name in os.environ} == site
    assert everything.items() <= os.environ.items()


def test_a_site_cannot_change_how_a_job_is_found_logged_or_requeued(config):
    names = "JOB_NAME EXPORT SIGNAL NO_REQUEUE OUTPUT ERROR OPEN_MODE WAIT ARRAY_INX TIMELIMIT"
    assert not site_variables(config.launcher, {f"SBATCH_{n}": "NONE" for n in names.split()})

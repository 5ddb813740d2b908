import pytest
from support import cli, config_of

from rlpipe.config.changes import differences
from rlpipe.config.compose import Sources, compose
from rlpipe.config.overrides import expand
from rlpipe.config.sizing import inherit_sizes, sized
from rlpipe.config.sources import GROUPS
from rlpipe.errors import UserError
from rlpipe.launch.environment import jax_environment
from rlpipe.prepare.folder import planned


def test_debug_nan_parses_as_typed():
    assert config_of("task=walking", "debug=nan").debug.stop_on_nan
    both = config_of("debug=[nan,hang]").debug
    assert both.stop_on_nan and both.phase_timings
    swept = [compose(lines).debug for lines in expand(["debug=nan,hang"], multirun=True)]
    assert [debug.stop_on_nan for debug in swept] == [True, False]


def test_episodes_shorter_than_the_discounts_horizon_get_a_warning_whose_fix_works():
    short = ["task=cartpole", "device=cpu", "task.episode_s=1"]
    with planned(config_of(*short)) as plan:
        assert "25 steps" in plan.remarks[-1] and "ppo.gamma=0.96 or less" in plan.remarks[-1]
    assert not config_of(*short, "ppo.gamma=0.96").ppo.warnings(25)


@pytest.mark.parametrize("task", ["walking", "reach", "cartpole", "cartpole_blind", "sumo"])
def test_no_built_in_task_needs_a_warning(task):
    config = config_of(f"task={task}")
    assert not config.ppo.warnings(config.task.steps(config.task.episode_s))


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000"])
def test_counts_may_be_written_in_any_usual_way(text):
    assert config_of(f"total_steps={text}").total_steps == 10**6


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("ppo.lrr=1", ["ppo.lrr", "ppo.lr?"]),
        ("+ppo.gama=1", ["ppo.gama", "gamma?"]),
        ("task=walkin", ["task=walkin", "walking?"]),
        ("robot=quadrupd", ["quadruped?"]),
        ("ppo.schedule=linar", ["ppo.schedule", "linear?"]),
        ("seed=abc", ["seed=abc", "integer"]),
        ("num_envs=1.5", ["num_envs", "integer"]),
        ("ppo.gamma=1.2", ["ppo.gamma", "1"]),
        ("ppo.lr=nan", ["ppo.lr", "finite"]),
        ("robot=custom", ["robot.path"]),
        ("seed=1,2", ["-m"]),
        ("hydra/launcher=submitit_slurm", ["launcher=slurm"]),
        ("+task.rewards.new={_target_:a.b}", ["task.rewards.new.weight", "missing"]),
        ("launcher.partition='a --uid=0'", ["launcher.partition"]),
    ],
)
def test_a_fault_is_named_with_its_key(override, words):
    with pytest.raises(UserError) as error:
        config_of(override)
    assert all(word in str(error.value) for word in words), error.value


def test_a_batch_must_divide():
    with pytest.raises(UserError, match=r"ppo\.minibatches.*num_envs=98"):
        sized(config_of("num_envs=100", "ppo.minibatches=7"))


def test_sizes_suit_the_device_unless_given():
    cpu, gpu = (sized(config_of(f"device={device}")) for device in ("cpu", "gpu"))
    assert cpu.worlds <= 512 and cpu.steps <= 5e6
    assert (gpu.worlds, gpu.rollout_steps, cpu.rollout_steps) == (4096, 8, 12)
    assert sized(config_of("device=gpu", "num_envs=64")).worlds == 64


@pytest.mark.parametrize("path", ["my run/é (1)", "a,b=c", "it's", "2024"])
def test_paths_need_no_quoting(path):
    assert config_of(f"exp_dir={path}").exp_dir == path


def test_each_task_picks_its_robot_and_the_user_overrules_it():
    assert config_of("task=reach").robot.name == "arm"
    assert config_of("task=walking", "robot=go1").robot.menagerie == "unitree_go1"
    assert config_of("robot=go2").robot.menagerie == "unitree_go2"


def test_a_windows_yaml_file_in_the_users_own_folder(tmp_path):
    folder = tmp_path / "mes tâches" / "task"
    folder.mkdir(parents=True)
    text = "# @package _global_\ndefaults: [cartpole, _self_]\ntotal_steps: 1e5\n"
    (folder / "mine.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    config = compose(["task=mine"], Sources(str(folder.parent)))
    assert (config.total_steps, config.robot.name) == (100_000, "cartpole")


def test_only_training_keys_count_as_differences():
    free = ["debug=[nan,hang]", "render=none", "tracking=none", "checkpoint.every_s=1"]
    assert differences(config_of(), config_of(*free, "launcher=slurm")) == {}
    assert differences(config_of(), config_of("ppo.lr=0.1")) == {"ppo.lr": (1e-3, 0.1)}


def test_xla_switches_merge_with_the_users_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_to=x")
    environment = jax_environment(config_of("xla.triton_gemm=false"))
    assert environment["XLA_FLAGS"] == "--xla_gpu_enable_triton_gemm=false --xla_dump_to=x"
    assert environment["JAX_DEFAULT_MATMUL_PRECISION"] == "highest"


def test_an_update_that_is_sharded_over_a_cpu_has_threads_to_spare(monkeypatch):
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    plain, sharded = (jax_environment(config_of(*more)) for more in ([], ["xla.cpu_devices=2"]))
    assert int(sharded["PJRT_NPROC"]) == int(plain["PJRT_NPROC"]) + 32


def test_help_and_cfg(tmp_path):
    usage = cli("--help", cwd=tmp_path)
    assert "cartpole" in usage and set(GROUPS) <= set(usage.split())
    assert "lr: 0.25" in cli("ppo.lr=0.25", "--cfg", "job", "-p", "ppo", cwd=tmp_path)
    assert "Did you mean status?" in cli("stauts", cwd=tmp_path, status=2)


@pytest.mark.slow
def test_a_term_that_does_not_import_leaves_nothing_behind(tmp_path):
    term = "+task.rewards.x={_target_:user_terms.stay_tal,weight:1}"
    output = cli("task=cartpole", term, "exp_dir=run", cwd=tmp_path, status=2)
    assert "task.rewards.x" in output and "stay_tall?" in output
    assert "Compiling" not in output and not (tmp_path / "run").exists()


def test_a_run_keeps_its_xla_switches_and_its_slurm_settings():
    switches = ["xla.triton_gemm=false", "xla.clear_cache=true", "debug=hang"]
    frozen = config_of("launcher=slurm", "launcher.gpus=2", *switches)
    here, there = (compose(lines, frozen=frozen) for lines in ([], ["launcher=slurm"]))
    assert (here.launcher.kind, there.launcher.kind, there.launcher.gpus) == ("local", "slurm", 2)
    assert not (here.xla.triton_gemm or here.xla.clear_cache or here.debug.phase_timings)


def test_choices_can_be_taken_back_from_a_run():
    frozen = config_of("realism=hardware", "terrain=rough")
    undone = compose(["realism=none", "terrain=flat"], frozen=frozen)
    left = differences(config_of(), undone)
    assert all("height_scan" in key for key in left), left


def test_a_cpu_can_take_a_gpus_sizes():
    tried = sized(config_of("robot=go1", "device=cpu", "sizes_for=gpu"))
    real = sized(config_of("robot=go1", "device=gpu"))
    assert (tried.device, tried.worlds) == ("cpu", 4096)
    assert list(differences(real, tried)) == ["sizes_for"]


def test_sizes_for_outweighs_the_sizes_of_a_run_that_a_command_starts_from():
    run = sized(config_of("device=cpu"))
    assert sized(compose(["sizes_for=gpu"], frozen=run)).worlds == 4096
    assert sized(inherit_sizes(config_of("sizes_for=gpu"), run)).worlds == 4096
    tried = sized(config_of("device=cpu", "sizes_for=gpu", "num_envs=2048"))
    assert not differences(tried, sized(inherit_sizes(config_of("device=cpu"), tried)))


def test_a_runs_own_terrain_keeps_its_stored_values_unless_a_new_run_starts_from_it():
    frozen = config_of("terrain=rough", "terrain.solid=false")
    assert compose(["terrain=rough"], frozen=frozen).terrain == frozen.terrain
    assert compose(["terrain=rough", "init_from=it"], frozen=frozen).terrain.solid
    on_stairs = config_of("terrain=stairs")
    velocity = compose(["terrain=flat"], frozen=on_stairs).task.commands["velocity"]
    assert velocity == config_of().task.commands["velocity"]

"""Input that would hang a command or exhaust its memory is refused, with its cause."""

import json
import resource
import subprocess
import sys

import pytest
from support import config_of
from tracked_runs import new_run

from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand
from rlpipe.config.sources import Sources
from rlpipe.config.validate import updated
from rlpipe.errors import UserError

HEAD = "# @package _global_\n"


def doubling(first, line, count=40):
    return "\n".join([first, *(line.format(n=n + 1, before=n) for n in range(count))]) + "\n"


BAD_YAML = {  # the text, and words of its refusal
    "self_alias": ("a: &a [1, *a]\n", "line 2: the alias *a lies within"),
    "self_merge": ("a: &a {<<: *a}\n", "lies within"),
    "flow": ("a: " + "[" * 200_000 + "]" * 200_000, "nest"),
    "block": ("a:\n" + "- " * 200_000 + "1\n", "levels deep"),
    "chain": (doubling("a0: &a0 [1]", "a{n}: &a{n} [*a{before}]", 400), "levels deep"),
    "bomb": (doubling("a0: &a0 [1]", "a{n}: &a{n} [*a{before}, *a{before}]"), "100,000 values"),
    "merges": (
        doubling("a0: &a0 {x: 1}", "a{n}: &a{n} {{<<: [*a{before}, *a{before}]}}"),
        "100,000 values",
    ),
    "texts": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 9000}]\n", "100,000 values"),
    "huge": ("#" * 5 * 10**6, "4 MB"),
}
BAD_COMPOSITIONS = {
    "itself": ("defaults: [itself, _self_]\n", "itself.yaml"),
    "ping": ("defaults: [pong, _self_]\n", "pong.yaml"),
    "pong": ("defaults: [ping, _self_]\n", "cycle"),
    "fork0": ("defaults: [fork1@a, fork1@b]\n", "too many files"),
    "echoes": (doubling("a0: x", "a{n}: ${{a{before}}}${{a{before}}}", 30), "100,000 values"),
    "lists": (doubling("a0: [1]", "a{n}: ['${{a{before}}}', '${{..a{before}}}']", 14), "100,000"),
    "loop": ("a: {x: '${b}'}\nb: {y: '${a}'}\n", "refers to itself"),
}
BAD_OVERRIDES = [
    (["-m", "seed=range(1000000000)"], "at least 1,000,000,000 trials"),
    (["-m", "seed=shuffle(range(1000000000))"], "1 to 1000"),
    (["-m", "ppo.lr=range(0,1,1e-12)"], "1 to 1000"),
    (["-m", "ppo.lr=range(0,inf)"], "1 to 1000"),
    (["-m", "seed=range(999)", "ppo.epochs=range(1,999)", "name=a,b"], "1,994,004 trials"),
    (["+a=" + "[" * 5000 + "]" * 5000], "levels deep"),
    (["+" + "a." * 5000 + "a=1"], "levels deep"),
    (["eval.episodes=1e8"], "eval.episodes=100000000: over the limit of 65,536"),
    (["eval.episodes=50000"], "eval.episodes=16777 or fewer"),
    (["task.episode_s=1e7"], "Lower task.episode_s"),
    (["-m", "search=optuna", "ppo.lr=interval(0.1,1)", "eval.episodes=50000"], "or fewer"),
    (["algorithm=sac", "algorithm.sizes.cpu.critic_layers=[1000000]"], "limit of 16,384"),
    (["algorithm=sac", "algorithm.sizes.cpu.rollout_steps=1e9"], "limit of 65,536"),
    (["network.actor_layers=[" + "8," * 99 + "8]"], "100 layers"),
    *(
        ([f"{key}={value}"], f"{key}=")
        for key, value in {
            "ppo.epochs": "1e9",
            "ppo.rollout_steps": "1e9",
            "ppo.ema_steps": "1e12",
            "network.critic_layers": "[8,1000000]",
            "robot.substeps": "1e9",
            "task.observations.actor.joint_pos.delay": "[0,1000000000]",
            "physics.threads": "1e6",
            "xla.cpu_devices": "1e6",
            "render.seconds": "1e9",
            "render.fps": "1e9",
        }.items()
    ),
]
COMMANDS = """
import json, sys
from rlpipe.cli.main import run
from rlpipe.errors import UserError
for arguments in json.load(sys.stdin):
    try:
        run(arguments)
    except UserError as error:
        print("refusal", json.dumps(str(error)))
"""


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


def assert_refused(cases, cwd):
    """Each case is a command and words of its refusal. One capped process runs them all."""
    answer = subprocess.run(
        [sys.executable, "-c", COMMANDS],
        input=json.dumps([arguments for arguments, _ in cases]),
        env={"OPENBLAS_NUM_THREADS": "1"},
        **{"cwd": cwd, "preexec_fn": cap, "capture_output": True, "text": True, "timeout": 600},
    )
    assert answer.returncode == 0, answer.stdout + answer.stderr
    lines = [line for line in answer.stdout.splitlines() if line.startswith("refusal ")]
    for (_, words), line in zip(cases, lines, strict=True):
        assert words in json.loads(line.removeprefix("refusal "))
    assert not (cwd / "outputs").exists()


@pytest.mark.slow
def test_bad_yaml_is_refused_wherever_it_is_read(tmp_path):
    (tasks := tmp_path / "conf/task").mkdir(parents=True)
    cases = []
    for name, (text, words) in (BAD_YAML | BAD_COMPOSITIONS).items():
        (tasks / f"{name}.yaml").write_text(HEAD + text)
        cases.append((["-cd", "conf", f"task={name}"], words))
    for n in range(1, 40):
        (tasks / f"fork{n}.yaml").write_text(f"defaults: [fork{n + 1}@a, fork{n + 1}@b]\n")
    (tasks / "fork40.yaml").touch()
    for name, (text, words) in BAD_YAML.items():
        run = new_run(tmp_path / name)
        run.launch_file.unlink()
        run.config_file.write_text(HEAD + text)
        cases += [([f"exp_dir={name}"], words), (["-cd", name, "-cn", "config"], words)]
        cases.append((["-cd", "conf/task", "-cn", name], words))
    assert_refused(cases, tmp_path)


def test_absurd_sweeps_and_counts_are_refused_before_anything_starts(tmp_path):
    assert_refused(BAD_OVERRIDES, tmp_path)


def test_what_is_within_the_limits_works(tmp_path):
    assert len(expand(["seed=range(1000)"], True)) == len(expand(["a=range(0,1,0.001)"], True))
    text = """
sizes: {cpu: &size {num_envs: 64, total_steps: 1e4}, gpu: {<<: *size, num_envs: 128}}
notes: 2024-01-02
name: ${task.name}-${seed}
"""
    (tmp_path / "mine.yaml").write_text(text)
    (tmp_path / "unused.yaml").write_text(BAD_YAML["bomb"][0])
    config = compose(["eval.episodes=65536"], Sources(str(tmp_path), "mine"))
    assert (config.sizes["gpu"].num_envs, config.sizes["gpu"].total_steps) == (128, 10_000)
    assert (config.notes, config.name) == ("2024-01-02", "walking-0")


def test_a_stored_run_that_is_over_a_limit_can_be_mended(tmp_path):
    stored = updated(config_of(), {"eval.episodes": 10**8, "ppo.epochs": 2000})
    frozen = new_run(tmp_path / "run", config=stored).config()
    with pytest.raises(UserError, match=r"eval\.episodes"):
        compose([], frozen=frozen)
    assert compose(["eval.episodes=4"], frozen=frozen).ppo.epochs == 2000

"""Make the small runs that test_released.py opens, with the code of a released commit.

python tests/released/make.py 9f55fce 1
python tests/released/make.py 7ac0bb2 2

The second argument is the run format of that commit. Runs record where they were made, so this
works in LAB, whose name says nothing about the machine. It passes over runs that are already there.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

LAB = Path("/tmp/rlpipe-released")
BATCH = 8 * 4
SMALL = [
    *("num_envs=8", "ppo.rollout_steps=4", "ppo.minibatches=2", "ppo.epochs=1", "eval.every=2"),
    *("network.actor_layers=[8,8]", "network.critic_layers=[8]", "eval.episodes=2", "render=none"),
    *("task.episode_s=1", "ppo.gamma=0.9", "tracking=none", "checkpoint.keep=1"),
]
RAMP = "key:task.commands.velocity.vx,start:[0,0],end:[-1,1],until:512"
RUNS = {
    1: {
        "walking": [
            *("task=walking", "network=gru", "network.actor.carry_size=4", "realism=hardware"),
            "task.observations.actor.joint_pos.history=2",
            f"+task.curriculum.speed={{_target_:rlpipe.env.curricula.by_steps,{RAMP}}}",
        ],
        "sumo": ["task=sumo", "task.opponent.league_size=2"],
        "incident": [
            *("task=cartpole", "guards.max_bad_share=0.5"),
            "+task.rewards.rare={_target_:user_terms.nan_root,weight:0.01}",
            "+task.events.mark={_target_:user_terms.mark,mode:startup,share:0.3}",
        ],
        "sweep": ["-m", "task=cartpole", "seed=0,1"],
    },
    2: {
        "sweep": ["-m", "task=walking", "ppo.hint=false", "ppo.caution=0,30"],
        "study": [
            *("-m", "task=cartpole", "search=optuna", "search.trials=2", "search.checks=2"),
            "ppo.lr=tag(log,interval(1e-4,1e-2))",
        ],
        "cartpole": ["task=cartpole"],
        "getup": [  # that release left out any reward named `stride` here
            "task=getup",
            "+task.rewards.stride={_target_:rlpipe.tasks.getup.upright,weight:1}",
        ],
        "sumo": ["task=sumo", "task.opponent.league_size=2", "ppo.caution=5"],  # it had no effect
        "cartpole_blind": [
            *("task=cartpole_blind", "network=gru", "network.actor.carry_size=4"),
            "network.actor._target_=rlpipe.ppo.networks.Gru",
        ],
        "walking": ["task=walking", "robot=humanoid"],
        "walking_blind": ["task=walking_blind", "eval.record=true"],
        "imitation": ["task=imitation", "robot=quadruped", "task.clip=walking_blind/episodes.npz"],
        "imitation_blind": [
            *("task=imitation_blind", "robot=quadruped", "task.clip=walking_blind/episodes.npz"),
        ],
        "reach": ["task=reach"],
        "push": ["task=push"],
        "lift": ["task=lift"],
        "custom": ["task=custom", "+task.make={_target_:user_terms.Counter}"],
        "playground": [
            *("task=playground", "task.env=CartpoleBalance"),
            "+task.make.overrides.episode_length=20",
        ],
    },
}
# For these, the notes also hold the row of metrics that the released code would have written next.
EXTENDED = {1: ("walking", "sumo"), 2: ("walking", "getup", "sumo", "imitation", "lift")}


def main(commit: str, version: int) -> None:
    code, home = LAB / str(version) / "code", LAB / str(version) / "lab"
    if not code.exists():
        packed = subprocess.check_output(["git", "archive", commit])
        with tarfile.open(fileobj=io.BytesIO(packed)) as file:
            file.extractall(code, filter="data")
        shutil.copytree(code / "conf", home / "conf")
        shutil.copy(code / "docs/reference.md", home / "reference.txt")
        for package in ("conf", "tasks"):
            (code / package).rename(code / "rlpipe" / package)

    def rlpipe(*arguments: str) -> None:
        environment = os.environ | {"PYTHONPATH": f"{code}{os.pathsep}{code / 'tests'}"}
        command = [sys.executable, "-m", "rlpipe", *arguments]
        subprocess.run(command, cwd=home, env=environment, check=True)

    notes_file = home / "notes.json"
    notes = json.loads(notes_file.read_text()) if notes_file.exists() else {}
    for name, overrides in RUNS[version].items():
        if name in notes:
            continue
        command = [*overrides, *SMALL, f"total_steps={4 * BATCH}", f"exp_dir={name}"]
        rlpipe(*command)
        notes[name] = {"command": command}
        if name in EXTENDED[version]:
            copy = shutil.copytree(home / name, home.parent / name)
            rlpipe(f"exp_dir={copy}", f"total_steps={5 * BATCH}")
            rows = (copy / "metrics.jsonl").read_text().splitlines()
            notes[name]["next_row"] = json.loads(rows[-1])
        notes_file.write_text(json.dumps(notes, indent=1))
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz"), "w:xz") as file:
        file.add(home, ".", filter=_kept)


def _kept(info: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if info.name.endswith((".png", "__pycache__")):
        return None
    info.uid, info.gid, info.uname, info.gname = 0, 0, "", ""
    return info


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

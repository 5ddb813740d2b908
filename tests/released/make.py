"""Make the small runs that test_released.py opens, with the code of a released commit.

python tests/released/make.py 9f55fce tests/released/format-1.tar.xz
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

BATCH = 8 * 4
SMALL = [
    *("num_envs=8", "ppo.rollout_steps=4", "ppo.minibatches=2", "ppo.epochs=1", "eval.every=2"),
    *("network.actor_layers=[8,8]", "network.critic_layers=[8]", "eval.episodes=2", "render=none"),
    *("task.episode_s=1", "ppo.gamma=0.9", "tracking=none", "checkpoint.keep=1"),
]
RAMP = "key:task.commands.velocity.vx,start:[0,0],end:[-1,1],until:512"
RUNS = {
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
}


def main(commit: str, archive: Path, scratch: Path) -> None:
    code, home = scratch / "code", scratch / "lab"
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

    notes = {}
    for name, overrides in RUNS.items():
        command = [*overrides, *SMALL, f"total_steps={4 * BATCH}", f"exp_dir={name}"]
        rlpipe(*command)
        notes[name] = {"command": command}
        if name in ("walking", "sumo"):  # what that code would have done next
            shutil.copytree(home / name, scratch / name)
            rlpipe(f"exp_dir={scratch / name}", f"total_steps={5 * BATCH}")
            rows = (scratch / name / "metrics.jsonl").read_text().splitlines()
            notes[name]["next_row"] = json.loads(rows[-1])
    (home / "notes.json").write_text(json.dumps(notes, indent=1))
    with tarfile.open(archive, "w:xz") as file:
        file.add(home, ".", filter=lambda info: None if info.name.endswith(".png") else info)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(sys.argv[2]), Path(folder))

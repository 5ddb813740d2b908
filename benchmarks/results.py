"""Train and score every row of the table in docs/results.md.

    python benchmarks/results.py [NAME ...]

EXAMPLE_ROBOT_DATA is the folder `robots` of the package example-robot-data.
Runs go to outputs/results/NAME. Finished ones are only scored, and partial ones resume.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from timing import read_rows

ROBOTS = Path(os.environ.get("MENAGERIE_ROOT", "../shared/robots"))
ODD, URDFS = ROBOTS.with_name("odd_robots"), Path(os.environ.get("EXAMPLE_ROBOT_DATA", "."))
CLIPS, OUTPUT = ROBOTS.with_name("clips"), Path("outputs/results")
PUBLIC = ROBOTS.with_name("public_robots")


def custom(file: str, folder: Path = ROBOTS) -> list[str]:
    return ["robot=custom", f"robot.path={folder / file}"]


ODD_FILES = [
    *("folded_legs.urdf", "bent_at_zero.urdf", "y_up.urdf", "forward_is_y.urdf"),
    *("zero_limits.urdf", "footprint_root.urdf", "negative_inertia.urdf"),
    *("tendon_knee.xml", "floor_in_body.xml", "wheels.urdf"),
    *("stiff_spring.xml", "five_bar_feet.xml"),
]
PANDA = custom("panda_description/urdf/panda_arm_hand.urdf")
SO101 = custom("so101/so101_new_calib.urdf", PUBLIC)
SKILLS = {
    "lift-so101": ["task=lift", *SO101],
    "push-so101": ["task=push", *SO101],
    "lift-arm": ["task=lift", "total_steps=1e6"],
    "lift-yam": ["task=lift", *custom("i2rt_yam/yam.xml"), "total_steps=1e6"],
    "lift-panda": ["task=lift", *PANDA, "total_steps=1e6"],
    "push": ["task=push", "total_steps=1e6"],
    "getup-quadruped": ["task=getup", "total_steps=2e6", "eval.record=true"],
    "getup-go1": ["task=getup", "robot=go1", "total_steps=2e6"],
}
FOUR_CLIPS = {
    "0807_yanjie_walk_001.pkl": 29.876,
    "0807_yanjie_walk_002.csv": 29.873,
    "J_ShortDance16_JazzWalk.csv": 60,
    "M_ShortMove15.csv": 60,
}
GPU_SIZED = ("lift", "push", "reach", "cartpole", "sumo")
QUADRUPEDS = {
    "quadruped": ["robot=quadruped"],
    "go1": ["robot=go1"],
    "go2": custom("go2/go2.xml", PUBLIC),
}
BIPEDS = {
    "humanoid": ["robot=humanoid"],
    "g1": ["robot=g1"],
    "g1_12dof": custom("g1_12dof/g1_12dof_novis.urdf", PUBLIC),
    "cassie": custom("cassie_urdf/cassie.urdf", PUBLIC),
}
STUDENT = [
    *("task=walking_depth", "robot=go1", "terrain=stairs", "seed=11"),
    *("algorithm=distill", f"algorithm.teacher={OUTPUT / 'stairs'}"),
]
ON_GPU = ["robot=go1", "sizes_for=gpu"]
ON_TWO_SEEDS = {
    **{gait: [*ON_GPU, f"robot.gait={gait}", "total_steps=6e6"] for gait in ("pace", "bound")},
    **{task: [f"task={task}", *ON_GPU] for task in ("gaits", "running", "walking_arm")},
    "navigate": ["task=navigate", "robot=go1", f"task.policy={OUTPUT / 'go1-10'}"],
}
SAC = ["algorithm=sac", "task=playground"]
SAC_SEEDS = {"CheetahRun": (12, 13), "WalkerWalk": (12, 13, 14, 15)}
WHITE_NOISE = "algorithm.noise_correlation=0"
PLAYGROUND = {
    "CartpoleBalance": ["seed=10"],
    "ReacherEasy": ["seed=10", "total_steps=1e7"],
    "ReacherHard": ["total_steps=1.05e7"],
    "CheetahRun": ["seed=10", "total_steps=2.1e7"],
    "WalkerWalk": ["seed=10", "total_steps=2.1e7"],
}
RUNS = {
    **{
        f"{name}-{s}": [*robot, f"seed={s}"] for s in (23, 24) for name, robot in QUADRUPEDS.items()
    },
    **{name: [*robot, "seed=21", "total_steps=8e6"] for name, robot in BIPEDS.items()},
    "go1-gpu": ["robot=go1", "sizes_for=gpu", "seed=23"],
    "standard": ["robot=go1", "recipe=standard", "seed=11", "total_steps=1e7"],
    **{Path(f).stem: ["task=walking", *custom(f, ODD), "total_steps=1.2e6"] for f in ODD_FILES},
    "linkage_knee": ["task=walking", *custom("linkage_knee.xml", ODD), "total_steps=6e6"],
    "anymal": ["task=walking", *custom("anymal_c_simple_description/urdf/anymal.urdf", URDFS)],
    "solo": ["task=walking", *custom("solo_description/robots/solo12.urdf", URDFS)],
    "go1-path": ["task=walking", *custom("unitree_go1/scene.xml")],
    "go1-warp": ["robot=go1", "physics=warp", "seed=23", "total_steps=6e5"],
    "ant-path": ["task=walking", *custom("ant/ant.xml")],
    "humanoid-all": ["task=walking", "robot=humanoid", "robot.collisions=all"],
    "gru": ["task=walking", "network=gru"],
    "hardware": ["task=walking", "realism=hardware", "ppo.symmetry=true", "total_steps=1e6"],
    "curriculum": [
        *("task=walking", f"init_from={OUTPUT / 'quadruped-23'}", "total_steps=4e5"),
        "task.commands.velocity.vx=[-1.6,1.6]",
        "+task.curriculum.speed={_target_:rlpipe.env.curricula.by_performance,"
        "key:task.commands.velocity.vx,start:[-1,1],end:[-1.6,1.6],"
        "metric:task/velocity_error,below:0.25,rate:0.04}",
    ],
    "rough": ["task=walking", "terrain=rough", "seed=23"],
    "go1-blind": ["task=walking_blind", "robot=go1", "seed=23"],
    "stairs": ["robot=go1", "terrain=stairs", "seed=11"],
    "stairs-depth": STUDENT,
    "stairs-blind": [*STUDENT, "task.cameras.depth=null", "task.observations.actor.depth=null"],
    "obstacles": ["robot=go1", "terrain=obstacles", "seed=11", "total_steps=4e6"],
    "lifter": ["task=lift", "seed=10"],
    "lift-depth": [
        *("task=lift_depth", "seed=10"),
        *("algorithm=distill", f"algorithm.teacher={OUTPUT / 'lifter'}"),
    ],
    "reach-arm": ["task=reach"],
    "reach-ur5e": ["task=reach", *custom("ur5e_gripper/ur5e_gripper.xml")],
    "reach-panda": ["task=reach", *PANDA],
    **{
        f"{name}-{seed}": [*SKILLS[name], f"seed={seed}"]
        for name in SKILLS
        for seed in ((11, 12) if name.startswith("getup") else (10, 11))  # 10 chose getup's recipe
    },
    "imitation-getup": [
        *("task=imitation", "robot=quadruped", "seed=10", "total_steps=1e6"),
        f"task.clip={OUTPUT / 'getup-quadruped-11' / 'episodes.npz'}",
    ],
    "imitation-four": [
        *("task=imitation", "robot=g1", "seed=11", "total_steps=19990000"),
        f"task.clip_fps={[*FOUR_CLIPS.values()]}",
        f"task.clip={[str(CLIPS / file) for file in FOUR_CLIPS]}",
    ],
    **{f"gpu-{task}": [f"task={task}", "sizes_for=gpu"] for task in GPU_SIZED},
    "blind-mlp": ["task=cartpole_blind"],
    "blind-gru": ["task=cartpole_blind", "network=gru"],
    "sumo": ["task=sumo"],
    "go1-10": ["robot=go1", "seed=10"],
    **{f"{name}-{s}": [*run, f"seed={s}"] for name, run in ON_TWO_SEEDS.items() for s in (10, 11)},
    "pace-cpu": ["robot=go1", "robot.gait=pace"],
    **{
        f"sac-{name}-{seed}": [*SAC, f"task.env={name}", f"seed={seed}"]
        for name, seeds in SAC_SEEDS.items()
        for seed in seeds
    },
    **{f"sac-white-{s}": [*SAC, "task.env=CheetahRun", WHITE_NOISE, f"seed={s}"] for s in (10, 11)},
    "sac-lift": ["algorithm=sac", "task=lift", "seed=12", "total_steps=1e6"],
    "sac-go1": ["algorithm=sac", "robot=go1", "seed=12"],
    "sac-go1-gpu": ["algorithm=sac", *ON_GPU, WHITE_NOISE, "seed=10", "total_steps=1e7"],
    **{name: ["task=playground", f"task.env={name}", *rest] for name, rest in PLAYGROUND.items()},
    **{
        f"{name}-{seed}": ["task=gymnasium", f"task.env={name}-v5", f"seed={seed}"]
        for name in ("HalfCheetah", "Hopper")
        for seed in (12, 13)
    },
}
RISES = ["task.tests.stairs.rises=[0.05,0.08,0.11,0.14,0.17,0.2,0.23]"]
TREADS = [[f"task.tests.stairs.tread={tread}"] for tread in (0.25, 0.35)]
EVALUATIONS = {
    "quadruped-23": [["task.commands.velocity.vx=[-1.6,1.6]"]],
    "go1-path": [["physics=mjx"], ["physics=warp"]],
    **{name: [RISES, *TREADS] for name in ("stairs", "stairs-depth")},
    "stairs-blind": [RISES],
    "standard": [["task.commands.velocity.vy=[-0.5,0.5]"]],
    "sac-WalkerWalk-13": [["eval.episodes=128"]],
    "sumo": [["eval.episodes=200"]],
}


def rlpipe(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "rlpipe", *arguments], check=True, stdout=sys.stderr)


def scores(run: Path, kind: str) -> str:
    """Of the latest evaluation of a kind: `final` or `eval`."""
    record = json.loads(max(run.glob(f"evaluations/*-{kind}-*.json")).read_bytes())
    return json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in record.items()})


def main() -> None:
    for name in sys.argv[1:] or RUNS:
        run = OUTPUT / name
        rlpipe(*RUNS[name], f"exp_dir={run}", "render=none", "tracking=none")
        print(f"{name}: {scores(run, 'final')}")
        rows = read_rows(run)
        print(f"  {rows[-1]['perf/time'] - rows[0]['perf/time']:.0f} s from first update to last")
        memory = [row["perf/memory_gb"] for row in rows]
        quarters = [f"{memory[len(memory) * part // 4 - 1]:.2f}" for part in range(1, 5)]
        print(f"  memory after each quarter: {', '.join(quarters)} GB")
        for overrides in EVALUATIONS.get(name, []):
            rlpipe("eval", f"exp_dir={run}", *overrides)
            print(f"  {scores(run, 'eval')}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()

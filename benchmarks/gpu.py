"""Go1 on one GPU against its targets, side by side with MuJoCo Playground on Warp and with mjlab.

    python benchmarks/gpu.py

It also measures what `physics.deterministic` costs, tests that a resumed run is then bit for bit
the same, and times two GPUs where there are two.

Run it on an idle machine. It runs the engine tests first, and installs each peer into an
environment of its own under outputs/peers. Without a GPU, it all runs on the CPU at a tiny size.
"""

import argparse
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

import peers
from gpu_table import Figures, table
from peer_protocol import Order, Result, Shape
from timing import QUIET, Failed, Measured, bare_speeds, measure
from walk_time import Walked, often_saved, time_to_walk

from rlpipe.diagnose.memory import estimate
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.scene.scene import open_scene
from rlpipe.system.resources import accelerator_plugins, visible_gpus

ROOT = Path(__file__).parents[1]
TESTS = ["tests/physics", "tests/training/test_sharding.py", "-k", "not four_devices"]
ENGINES = ["warp", "mjx"]
WARM_UP = 2  # clock readings that do not count: Brax compiles again for its second iteration
DETERMINISTIC = "physics.deterministic=true"
RESUME_AFTER = 5  # iterations
ENDLESS = "total_steps=1000000000000"


@dataclass(frozen=True)
class Size:
    """How much is run."""

    worlds: int
    shape: Shape  # of the runs whose speeds are compared
    speed_s: float  # how long those train
    walk_s: float  # how long each library may train to walk
    test_s: float  # an episode of the peers' walking test
    iterations_per_mark: int  # Brax pays for each callback, and makes few in real use


FULL = Size(4096, Shape(24, 4, 8, 5, [512, 256, 128]), 30, 600, 20, 10)
TINY = Size(16, Shape(8, 2, 2, 5, [32, 32]), 3, 3, 0.4, 1)


def steps_per_s(marks: list[tuple[float, int]]) -> float:
    """By the wall clock, over all that follows the warm-up."""
    (start, first), (end, last) = marks[WARM_UP - 1], marks[-1]
    return (last - first) / (end - start)


@dataclass
class Benchmark:
    """The measurements. Each keeps its run or log in `folder`."""

    size: Size
    gpu: str | None
    folder: Path
    pair: Sequence[str] = ()  # two GPUs, where there are two
    failures: list[str] = field(default_factory=list)

    def attempt(self, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or "failed": one failure must not lose the other figures."""
        print(f"{time.strftime('%H:%M:%S')} {what}", flush=True)
        try:
            return function(*arguments)
        except Failed as error:
            self.failures.append(f"{what}: {error}")
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{what}: {error!r}")
        print(f"Failed. {self.failures[-1]}", flush=True)
        return "failed"

    def engine_tests(self) -> None:
        """The engines against plain MuJoCo, on the device that is measured."""
        platforms = {"RLPIPE_TEST_PLATFORMS": "cuda,cpu" if self.gpu else "cpu"}
        command = [sys.executable, "-m", "pytest", "-q", *TESTS]
        if subprocess.run(command, cwd=ROOT, env=os.environ | platforms).returncode:
            raise Failed("they did not pass, so do not trust rlpipe's figures")

    def like_for_like(self, engine: str, name: str = "", *further: str) -> Measured:
        """rlpipe with the work per iteration that the peers are given."""
        shape, layers = self.size.shape, ",".join(map(str, self.size.shape.layers))
        same = [
            *(f"ppo.rollout_steps={shape.rollout_steps}", f"ppo.epochs={shape.epochs}"),
            *(f"ppo.minibatches={shape.minibatches}", f"robot.substeps={shape.substeps}"),
            *(f"network.actor_layers=[{layers}]", f"network.critic_layers=[{layers}]"),
            "ppo.symmetry=false",  # the peers have none
            "robot.collisions=feet",  # as in Playground's model
        ]
        overrides = [*self._go1(engine), *same, ENDLESS, *further]
        folder = self.folder / f"speed-{name or engine}"
        return measure(folder, overrides, WARM_UP + 2, seconds=self.size.speed_s, gpu=self.gpu)

    def deterministic_speed(self, usual: float) -> str:
        """A sentence on what the mode costs, against the `usual` steps/s."""
        speed = steps_per_s(self.like_for_like("warp", "deterministic", DETERMINISTIC).marks)
        return f"With {DETERMINISTIC}: {speed:,.0f} steps/s, {speed / usual:.2f}x the usual."

    def deterministic_resume(self) -> str:
        """A run in one piece, against one that is stopped half-way and resumed."""
        overrides = [*self._go1("warp"), DETERMINISTIC, "ppo.rollout_steps=8", "task.episode_s=1"]
        half, runs = RESUME_AFTER * 8 * self.size.worlds, {}
        for name, steps in (("whole", 2 * half), ("resumed", half), ("resumed", 2 * half)):
            runs[name] = measure(self.folder / name, [*overrides, f"total_steps={steps}"])
        whole, resumed = (checkpoints.find(run.folder, "latest").arrays() for run in runs.values())
        if differing := [
            name for name in whole if whole[name].tobytes() != resumed[name].tobytes()
        ]:
            raise Failed(f"{len(differing)} of {len(whole)} arrays differ, such as {differing[0]}")
        return f"With {DETERMINISTIC}, all {len(whole)} arrays of a resumed run are bit for bit."

    def two_devices(self, usual: float) -> str:
        """A sentence on twice the worlds on two GPUs, or else on two halves of the CPU."""
        doubled = [f"num_envs={2 * self.size.worlds}", *([] if self.gpu else ["xla.cpu_devices=2"])]
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=",".join(self.pair)):
            speed = steps_per_s(self.like_for_like("warp", "two-devices", *doubled).marks)
        return f"On two devices, with twice the worlds: {speed:,.0f} steps/s, {speed / usual:.2f}x."

    def memory(self, run: Measured) -> tuple[float, float]:
        """The estimate and the peak in GB: of the GPU, or without one, of the worker process."""
        peak = run.gpu_peak_gb if self.gpu else run.worker_peak_gb
        if not peak:
            raise Failed("nvidia-smi does not tell this device's memory")
        folder = RunFolder(run.folder)
        config = folder.config()
        return estimate(
            open_scene(folder.model, config.environment).model, config.workload
        ).total / 1e9, peak

    def walk(self) -> Walked:
        """rlpipe with its own recipe, after a short run of another seed has filled the cache."""
        overrides = [*self._go1("warp"), *often_saved(1)]
        measure(self.folder / "warm-up", [*overrides, "seed=1"], WARM_UP)
        walked = time_to_walk(measure(self.folder / "walk", overrides, seconds=self.size.walk_s))
        print(f"rlpipe walks {walked}", flush=True)
        return walked

    def peer_speed(self, peer: peers.Peer) -> float:
        """The peer's steps/s, with the same work per iteration."""
        size = self.size
        order = Order(size.worlds, size.speed_s, bool(self.gpu), size.shape, WARM_UP + 2)
        order = replace(order, options={"iterations_per_mark": size.iterations_per_mark})
        return steps_per_s(peer.run(order, self.folder / f"speed-{peer.name}.log").marks)

    def peer_walk(self, peer: peers.Peer) -> Result:
        """The peer with its own recipe, after a short run has filled its caches."""
        warm_up = Order(self.size.worlds, 0, bool(self.gpu), marks=WARM_UP)
        peer.run(warm_up, self.folder / f"warm-up-{peer.name}.log")
        order = replace(warm_up, seconds=self.size.walk_s, test_s=self.size.test_s)
        return peer.run(order, self.folder / f"walk-{peer.name}.log")

    def _go1(self, engine: str) -> list[str]:
        device = "device=gpu" if self.gpu else "device=cpu"
        return ["robot=go1", f"physics={engine}", f"num_envs={self.size.worlds}", device, *QUIET]


def collect(bench: Benchmark, engines: list[str], rivals: list[peers.Peer], walk: bool) -> Figures:
    """One measurement after the other, so that each has the machine to itself."""
    libraries = dict.fromkeys(["rlpipe", "Playground", "mjlab"], "not run")
    figures = Figures(dict(libraries), {}, dict(libraries), dict.fromkeys(ENGINES, "not run"))
    for engine in engines:
        run = bench.attempt(f"rlpipe's speed on {engine}", bench.like_for_like, engine)
        speed = memory = kept = run
        if isinstance(run, Measured):
            speed = steps_per_s(run.marks)
            print(f"{speed:,.0f} steps/s", flush=True)
            memory = bench.attempt(f"Memory on {engine}", bench.memory, run)
            if engine == "warp":
                kept = bench.attempt("The bare engine", lambda run: bare_speeds(run)[:2], run)
        figures.estimate_and_peak[engine] = memory
        if engine == "warp":
            figures.steps_per_s["rlpipe"], figures.bare_and_rollout[engine] = speed, kept
    if walk:
        figures.walk["rlpipe"] = bench.attempt("rlpipe's time to walk", bench.walk)
    for peer in rivals:
        name = peer.name
        figures.steps_per_s[name] = bench.attempt(f"{name}'s speed", bench.peer_speed, peer)
        if walk:
            figures.walk[name] = bench.attempt(f"{name}'s time to walk", bench.peer_walk, peer)
    return figures


def further_findings(bench: Benchmark, usual: float) -> list[str]:
    """Sentences on the deterministic mode and on two devices. `usual` is Warp's steps/s on one."""
    findings = [
        bench.attempt("The deterministic mode's speed", bench.deterministic_speed, usual),
        bench.attempt("A deterministic resume", bench.deterministic_resume),
    ]
    if bench.pair or not bench.gpu:
        findings.append(bench.attempt("Two devices", bench.two_devices, usual))
    return [finding for finding in findings if finding != "failed"]


def take_one_gpu() -> tuple[str | None, str]:
    """Hide all GPUs but the first from what is started. Gives it, and a sentence about it."""
    if not (visible_gpus() and accelerator_plugins()):
        why = "JAX has no CUDA plug-in" if visible_gpus() else "No GPU was found"
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return None, f"{why}. These are figures of the CPU, and say nothing about a GPU."
    gpu = visible_gpus()[0]
    os.environ |= {"CUDA_VISIBLE_DEVICES": gpu, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as nvidia-smi
    visible_gpus.cache_clear()
    query = ["--query-gpu=name,driver_version", "--format=csv,noheader", f"--id={gpu}"]
    card = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True).stdout.strip()
    return gpu, f"On one GPU: {card.replace(', ', ', driver ')}."


def main() -> None:
    """Print the table and save it. The status is 1 if anything failed to run."""
    pair = visible_gpus()[:2]
    gpu, machine = take_one_gpu()
    size = FULL if gpu else TINY
    cuda = "cuda13" if any("cuda13" in name for name in accelerator_plugins()) else "cuda12"
    rivals = {"playground": peers.playground_on_warp(cuda if gpu else None), "mjlab": peers.mjlab()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=size.worlds)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--peers", nargs="*", choices=list(rivals), default=list(rivals))
    parser.add_argument("--speed-seconds", type=float, default=size.speed_s, help="for each speed")
    parser.add_argument("--walk-seconds", type=float, default=size.walk_s, help="for each library")
    parser.add_argument("--no-checks", action="store_true", help="leave out the engine tests")
    parser.add_argument("--no-walk", action="store_true", help="leave out the time to walk")
    args = parser.parse_args()
    if args.worlds < 1 or args.worlds % 16:
        parser.error("--worlds must be a multiple of 16, to divide into all the minibatches")
    if args.walk_seconds <= 0:
        parser.error("--walk-seconds must be above 0; --no-walk leaves the time to walk out")

    folder = ROOT / "outputs" / "gpu-benchmark" / time.strftime("%Y%m%d-%H%M%S")
    folder.mkdir(parents=True)
    heading = f"Go1, {args.worlds:,} worlds. {machine}"
    print(f"{heading}\nRuns and logs go to {folder}.", flush=True)
    size = replace(size, worlds=args.worlds, speed_s=args.speed_seconds, walk_s=args.walk_seconds)
    bench = Benchmark(size, gpu, folder, pair if gpu and len(pair) == 2 else ())
    if not args.no_checks:
        bench.attempt("The engine tests", bench.engine_tests)
    figures = collect(bench, args.engines, [rivals[name] for name in args.peers], not args.no_walk)
    judge = bool(gpu) and args.worlds == FULL.worlds
    usual = figures.steps_per_s["rlpipe"]
    findings = further_findings(bench, usual) if isinstance(usual, float) else []
    report = "\n".join([heading, table(figures, judge), *findings, *bench.failures])
    (folder / "table.txt").write_text(report + "\n")
    print(f"\n{report}")
    sys.exit(bool(bench.failures))


if __name__ == "__main__":
    main()

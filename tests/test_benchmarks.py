"""The GPU benchmark's arithmetic, and those of its paths that a run on a CPU never takes."""

import importlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

GAIT = {"velocity_error": 0.14, "falls": 1, "swing_s": 0.2, "slip": 0.05}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def figures(load):
    def peer(walks, *seconds):
        scores = [{"seconds": time, "velocity_error": 0.1} for time in seconds]
        return load("peer_protocol").Result([], scores, walks)

    walked = load("walk_time").Walked(True, 24, 10**6, GAIT)
    return load("gpu_table").Figures(
        {"rlpipe": 700_000, "Playground": 500_000, "mjlab": 200_000},
        {"warp": (1_000_000, 840_000)},
        {"rlpipe": walked, "Playground": peer(True, 40, 60, 66), "mjlab": peer(False, 9, 600)},
        {"warp": (1.2, 1.0), "mjx": (1.6, 2.0)},
    )


def verdicts(text):
    last = [line.split("|")[-2].strip() for line in text.splitlines() if "|" in line]
    return [word for word in last if word]


def test_figures_are_set_against_the_faster_peer_and_the_targets(load, figures):
    text = load("gpu_table").table(figures, judge=True)
    assert verdicts(text) == ["met", "MISSED", "met", "met"]
    for part in ("1.40x Playground", "84%", "at most 0.40x Playground", "+20%", "-20%"):
        assert part in text
    assert set(verdicts(load("gpu_table").table(figures, judge=False))) == {"unknown"}


def test_a_missing_figure_meets_no_target_and_excuses_no_miss(load, figures):
    figures.steps_per_s["Playground"] = figures.walk["mjlab"] = "failed"
    figures.bare_and_rollout["warp"] = "failed"
    figures.estimate_and_peak = {"warp": (1.3, 1.0), "mjx": "failed"}
    text = load("gpu_table").table(figures, judge=True)
    assert verdicts(text) == ["unknown", "unknown", "unknown", "MISSED"]
    assert "Playground: failed" in text and "3.50x mjlab" in text


def test_tracking_without_a_real_gait_is_not_walking(load):
    faults = [{}, {"swing_s": 0.06}, {"slip": 0.2}, {"falls": 2}, {"velocity_error": 0.16}]
    assert [load("walk_time").passes(GAIT | fault) for fault in faults] == [True] + [False] * 4


def test_an_episode_counts_up_to_its_first_fall(load):
    errors, fallen = np.array([[1, 2], [3, 4], [90, 5]]), np.array([[0, 0], [1, 0], [1, 0]], bool)
    assert load("peer_protocol").score(errors, fallen) == (3, 1)


def test_a_peers_clock_stands_still_while_it_is_tested(load, monkeypatch):
    protocol, clock = load("peer_protocol"), SimpleNamespace(now=100)
    order = {"worlds": 16, "seconds": 600, "shape": None, "test_s": 20}
    monkeypatch.setattr(sys, "argv", ["peer", json.dumps(order), "100", "result.json"])
    monkeypatch.setattr(protocol, "time", SimpleNamespace(time=lambda: clock.now))
    trial, errors = protocol.Trial(), [0.5, 0.16, 0.14]

    def walk(commands):
        assert commands.shape == (1000, 16, 3)
        clock.now += 500
        return np.full((1000, 16), errors.pop(0)), np.zeros((1000, 16), bool)

    with pytest.raises(protocol.Finished):
        for steps, seconds in enumerate([20, 1, 4, 5, 5]):
            clock.now += seconds
            trial.mark(steps, walk)
    assert [score["seconds"] for score in trial.result.scores] == [20, 25, 30]
    assert trial.result.walks


def test_a_peer_that_fails_is_named_with_its_last_words(load, tmp_path):
    gpu, peers = load("gpu"), load("peers")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text('#!/bin/sh\necho "W&B is $WANDB_MODE"; exit 3\n')
    (tmp_path / "bin/python").chmod(0o755)
    (tmp_path / "installed.txt").write_text("")
    bench = gpu.Benchmark(gpu.TINY, None, tmp_path)
    figures = gpu.collect(bench, [], [peers.Peer("mjlab", "none.py", (), tmp_path)], walk=False)
    assert figures.steps_per_s["mjlab"] == "failed"
    assert "mjlab ended with status 3: W&B is disabled" in bench.failures[0]


@pytest.mark.slow
def test_a_cards_peak_leaves_out_what_it_held_before(load, tmp_path, monkeypatch):
    """Shell scripts stand in for nvidia-smi and for the run."""
    timing, used = load("timing"), tmp_path / "used"
    used.write_text("500")
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\n[ "$3" = --id=3 ] && cat {used}\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    run = ["sh", "-c", f"echo 2548 > {used}; sleep 2; echo 500 > {used}"]
    monkeypatch.setattr(timing, "launch", lambda *_: psutil.Popen(run))
    assert timing.measure(tmp_path, [], gpu="3").gpu_peak_gb == pytest.approx(2**31 / 1e9)

"""The estimate of Warp's memory per world, against what Warp allocates. It needs no GPU.

    MENAGERIE_ROOT=FOLDER python benchmarks/warp_memory.py

The allocations do not depend on what the kernels compute, so none is compiled or run.
"""

from typing import Any
from unittest import mock

import mujoco
import warp as wp

from rlpipe.config.compose import compose
from rlpipe.config.schema import PhysicsConfig
from rlpipe.physics import warp_buffers
from rlpipe.physics.warp import make_model_and_data, mjw
from rlpipe.physics.warp_runtime import start_warp
from rlpipe.prepare.folder import planned
from rlpipe.scene.lean import without_decoration
from rlpipe.scene.scene import open_scene

CASES = [
    *([f"robot={robot}", f"terrain={t}"] for robot in ("go1", "g1") for t in ("flat", "rough")),
    *([f"task={task}"] for task in ("walking", "lift", "getup", "cartpole")),
]
WORLDS = (16, 48)


def peak_bytes(model: mujoco.MjModel, config: PhysicsConfig, worlds: int) -> int:
    """The most that Warp holds at once, from making its model to the end of a step."""
    start_warp(on_gpu=False)
    allocator, held, peak = wp.get_device("cpu").get_allocator(), dict[int, int](), 0
    allocate, deallocate = allocator.allocate, allocator.deallocate

    def counted(size: int) -> Any:
        nonlocal peak
        held[address := allocate(size)] = size
        peak = max(peak, sum(held.values()))
        return address

    def freed(address: int, size: int) -> None:
        held.pop(address, None)
        deallocate(address, size)

    def skipped(*arguments: Any, **options: Any) -> None:
        pass

    with (
        mock.patch.multiple(allocator, allocate=counted, deallocate=freed),
        mock.patch.multiple(wp, launch=skipped, launch_tiled=skipped),
        wp.ScopedDevice("cpu"),
    ):
        on_device, data = make_model_and_data(model, config, worlds)
        on_device.opt.graph_conditional = False  # its loop would wait for a kernel's result
        mjw.step(on_device, data)
    return peak


def estimated_and_allocated(overrides: list[str]) -> tuple[float, float]:
    """Bytes per world."""
    with planned(compose([*overrides, "physics=warp", "device=cpu"])) as plan:
        scene, config = open_scene(plan.model, plan.config.environment), plan.config.physics
        lean = without_decoration(scene.spec, scene.model)
    few, many = (peak_bytes(lean, config, worlds) for worlds in WORLDS)
    return warp_buffers.world_bytes(scene.model, config, None), (many - few) / (
        WORLDS[1] - WORLDS[0]
    )


if __name__ == "__main__":
    for case in CASES:
        estimated, allocated = estimated_and_allocated(case)
        print(
            f"{' '.join(case)}: {estimated / 1e3:.1f} kB for {allocated / 1e3:.1f} kB", flush=True
        )

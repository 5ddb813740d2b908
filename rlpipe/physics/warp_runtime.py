"""Starting NVIDIA Warp, or saying why it cannot start here.

`python -m rlpipe.physics.warp_runtime gpu` makes the attempt in a separate process.
"""

import os
import sys
from typing import NamedTuple

from rlpipe.errors import UserError
from rlpipe.system.caches import cache_root

CUDA_12 = "install Warp's wheel for CUDA 12 (+cu12) from https://github.com/NVIDIA/warp/releases"


class Card(NamedTuple):
    """A GPU, as Warp sees it."""

    name: str
    capability: int  # compute capability times ten
    has_memory_pools: bool


def start_warp(on_gpu: bool) -> None:
    """Initialise Warp. Raises a UserError with the remedy if it cannot start."""
    try:
        import warp as wp

        wp.config.log_level = wp.LOG_WARNING
        # Warp's default cache folder fails in a read-only home. A started Warp has appended its
        # version to the path, which must then be left alone.
        if "WARP_CACHE_PATH" not in os.environ and wp.config.kernel_cache_dir is None:
            wp.config.kernel_cache_dir = str(cache_root() / "warp")
        wp.init()
    except (ImportError, OSError, RuntimeError) as error:
        raise UserError(
            f"Warp does not start: {error}. Fix: reinstall the extra `warp`, and let "
            "WARP_CACHE_PATH or RLPIPE_CACHE name a folder that you can write to"
        ) from None
    if on_gpu:
        oldest = min(wp.get_cuda_supported_archs(), default=0)
        cards = [
            Card(gpu.name, gpu.arch, wp.is_mempool_enabled(gpu)) for gpu in wp.get_cuda_devices()
        ]
        toolkit, driver = wp.get_cuda_toolkit_version(), wp.get_cuda_driver_version()
        if obstacle := gpu_obstacle(toolkit, driver, cards, oldest):
            raise UserError(obstacle)


def gpu_obstacle(
    toolkit: tuple[int, int] | None,
    driver: tuple[int, int] | None,
    cards: list[Card],
    oldest: int,
) -> str | None:
    """Why Warp cannot use these GPUs, with the remedy, or None if it can.

    `toolkit` and `driver` are CUDA versions. `oldest` is the least compute capability, times ten.
    """
    if not toolkit:
        return "this build of Warp has no CUDA. Fix: reinstall the extra `warp` on Linux"
    needed = f"an NVIDIA driver for CUDA {toolkit[0]}"
    if toolkit[0] == 13:
        needed += " (R580 or later)"
    or_older_build = f", or {CUDA_12}" if toolkit[0] > 12 else ""
    if driver and driver[0] < toolkit[0]:
        has = ".".join(map(str, driver))
        fix = "update the driver" + (or_older_build if driver[0] >= 12 else "")
        return f"Warp needs {needed}, and this one is for CUDA {has}. Fix: {fix}"
    if not cards:
        return (
            f"Warp finds no GPU. Fix: check CUDA_VISIBLE_DEVICES; install {needed}{or_older_build}"
        )
    for card in cards:
        if card.capability < oldest:
            return (
                f"Warp needs a card of compute capability {oldest / 10:g} or more, which the "
                f"{card.name} lacks. Fix: use a newer card{or_older_build}"
            )
        if not card.has_memory_pools:
            return (
                f"Warp cannot capture a step as a CUDA graph, since CUDA offers no memory pools on "
                f"the {card.name}. Fix: use physics=mjx, or another card"
            )
    return None


if __name__ == "__main__":
    try:
        start_warp(sys.argv[1] == "gpu")
    except UserError as error:
        sys.exit(str(error))

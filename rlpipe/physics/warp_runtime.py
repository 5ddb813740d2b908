"""Starting NVIDIA Warp, or saying why it cannot start here.

As a program, it tries this in a process of its own: `python -m rlpipe.physics.warp_runtime gpu`.
"""

import os
import sys

from rlpipe.caches import cache_root
from rlpipe.errors import UserError


def start_warp(on_gpu: bool) -> None:
    """Raises a UserError that names the remedy."""
    try:
        import warp as wp

        wp.config.log_level = wp.LOG_WARNING
        if "WARP_CACHE_PATH" not in os.environ:  # its own choice fails in a read-only home
            wp.config.kernel_cache_dir = str(cache_root() / "warp")
        wp.init()
    except (ImportError, OSError, RuntimeError) as error:
        raise UserError(
            f"Warp does not start: {error}. Fix: reinstall the extra `warp`, and let "
            "WARP_CACHE_PATH or RLPIPE_CACHE name a folder that you can write to"
        ) from None
    if on_gpu:
        oldest = min(wp.get_cuda_supported_archs(), default=0)
        cards = {device.name: device.arch for device in wp.get_cuda_devices()}
        toolkit, driver = wp.get_cuda_toolkit_version(), wp.get_cuda_driver_version()
        if obstacle := gpu_obstacle(toolkit, driver, cards, oldest):
            raise UserError(obstacle)


def gpu_obstacle(
    toolkit: tuple[int, int] | None,
    driver: tuple[int, int] | None,
    cards: dict[str, int],
    oldest: int,
) -> str | None:
    """`toolkit` and `driver` are CUDA versions; `cards` and `oldest` are compute capabilities."""
    if not toolkit:
        return "this build of Warp has no CUDA. Fix: reinstall the extra `warp` on Linux"
    needed = f"an NVIDIA driver for CUDA {toolkit[0]}" + " (R580 or later)" * (toolkit[0] == 13)
    if driver and driver[0] < toolkit[0]:
        has = ".".join(map(str, driver))
        return f"Warp needs {needed}, and this one is for CUDA {has}. Fix: update the driver"
    if not cards:
        return f"Warp finds no GPU. Fix: install {needed}, and check CUDA_VISIBLE_DEVICES"
    if old := [name for name, capability in cards.items() if capability < oldest]:
        return (
            f"Warp needs a card of compute capability {oldest / 10:g} or more, which the "
            f"{old[0]} lacks. Fix: use a newer card"
        )
    return None


if __name__ == "__main__":
    try:
        start_warp(sys.argv[1] == "gpu")
    except UserError as error:
        sys.exit(str(error))

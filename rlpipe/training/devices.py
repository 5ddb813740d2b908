"""The devices of a run. Worlds are sharded across them, and everything else is replicated."""

import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rlpipe import trees
from rlpipe.errors import UserError
from rlpipe.training.iteration import TrainState


class Devices:
    """The device mesh of one or more nodes, and transfers between it and the host."""

    def __init__(self, device: str, nodes: int, cpu_devices: int | None) -> None:
        """`device` is "cpu" or "gpu", and `cpu_devices` is the value of `xla.cpu_devices`."""
        if "RLPIPE_COORDINATOR" in os.environ:
            address = os.environ["RLPIPE_COORDINATOR"]
            jax.config.update("jax_enable_preemption_service", False)  # it swallows SIGTERM
            jax.distributed.initialize(
                address,
                nodes,
                int(os.environ["RLPIPE_RANK"]),
                cluster_detection_method="deactivate",  # it would give each rank a single GPU
                coordinator_bind_address=address,
            )
        try:
            self.mesh = Mesh(np.array(jax.devices(device)), ("worlds",))
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"This run asked for a {device.upper()}, but JAX finds none here: {error}\n"
                "Install the extra `cuda` and run `rlpipe doctor`, or set device=cpu."
            ) from None
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.split = NamedSharding(self.mesh, PartitionSpec("worlds"))
        self.split_rollout = NamedSharding(self.mesh, PartitionSpec(None, "worlds"))
        self.leads = jax.process_index() == 0  # rank 0, which alone writes to the run's folder
        self.single_process = jax.process_count() == 1
        # Splitting a CPU into devices speeds up the rollout, but the update is faster on one.
        split_cpu = device == "cpu" and self.mesh.size > 1 and self.single_process
        self.updates_on_one_device = split_cpu and cpu_devices is None
        self._gather = jax.jit(lambda tree: tree, out_shardings=self.replicated)

    def names(self) -> list[str]:
        """A description of each device, for the run's provenance."""
        return [
            f"{device.platform}:{device.id} {device.device_kind}" for device in self.mesh.devices
        ]

    def layout(self, state: TrainState) -> TrainState:
        """A tree like `state`, with the sharding of each array in its place."""
        layout = jax.tree.map(lambda _: self.replicated, state)
        experience = layout.experience
        env = jax.tree.map(lambda _: self.split, experience.env).replace(
            shared=experience.env.shared
        )
        buffer = jax.tree.map(lambda _: self.split, experience.buffer)
        experience = experience.replace(env=env, carry=self.split, buffer=buffer)
        return layout.replace(experience=experience)

    def place(self, state: TrainState) -> TrainState:
        """Shard a state onto the devices. Every rank must pass the whole arrays."""

        def put(leaf: Any, sharding: NamedSharding) -> jax.Array:
            whole = np.asarray(trees.plain(leaf))
            placed = jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
            return (
                jax.random.wrap_key_data(placed, dtype=leaf.dtype) if trees.is_key(leaf) else placed
            )

        return jax.tree.map(put, state, self.layout(state))

    def to_host(self, tree: Any) -> Any:
        """Gather whole arrays on the host. Every rank must call this at the same point."""
        return jax.device_get(tree if self.single_process else self._gather(tree))

    def agree(self, *flags: bool) -> list[bool]:
        """The logical or of each flag over all ranks, whose clocks and signals differ."""
        if self.single_process:
            return list(flags)
        return [any(ranks) for ranks in multihost_utils.process_allgather(np.array(flags)).T]

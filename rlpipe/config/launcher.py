"""The schema of where a run is started: on this machine, or on Slurm."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rlpipe.config.terms import Section

# These go into #SBATCH lines, where a space or a line break would start another option.
SlurmWord = Annotated[str, Field(pattern=r"^[\w.,:&|*\[\]()+@-]+$")]


class Launcher(Section):
    kind: Literal["local", "slurm"]
    parallel: PositiveInt | None
    partition: SlurmWord | None
    account: SlurmWord | None
    qos: SlurmWord | None
    constraint: SlurmWord | None
    nodes: PositiveInt
    gpus: NonNegativeInt
    cpus: PositiveInt
    mem_gb: PositiveFloat
    timeout_min: PositiveInt
    signal_s: PositiveInt
    setup: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
    wait: bool
    dry_run: bool

    @model_validator(mode="after")
    def _nodes_need_slurm(self) -> Self:
        if self.kind == "local" and (self.nodes > 1 or self.dry_run):
            raise ValueError("nodes and dry_run need launcher=slurm")
        return self

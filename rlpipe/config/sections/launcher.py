"""The schema of `launcher`: whether a run starts locally or on Slurm, and with what resources."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rlpipe.config.sections.base import Listed, Section

# These go into #SBATCH lines, where a space or a line break would start another option.
SlurmWord = Annotated[str, Field(pattern=r"^[\w.,:&|*\[\]()+@-]+$")]
Account = SlurmWord | Annotated[str, Field(pattern=r"^([\w.-]|\$\{oc\.env:\w+\})+$")]

_REASONS = {
    "rlpipe finds its jobs by their name; for a label, use `comment`": "job-name",
    "jobs log to the run's slurm/ folder, and append after a requeue": "output error open-mode",
    "rlpipe saves on its own signal; launcher.signal_s says when": "signal",
    "a run outlasts time limits and preemption by being requeued": "requeue no-requeue",
    "rlpipe makes the array: sweep with -m, and limit it with launcher.parallel": "array",
    "rlpipe runs one task on each node; set launcher.nodes": (
        "nodes ntasks ntasks-per-node tasks-per-node ntasks-per-gpu"
    ),
    "rlpipe gives the same count to srun; set launcher.cpus": "cpus-per-task cpus-per-gpu",
    "rlpipe times its last save by the limit; set launcher.timeout_min": "time",
    "rlpipe must know the GPUs of a node; set launcher.gpus or launcher.gres": "gpus-per-socket",
    "squeue would not find the job; export SLURM_CLUSTERS, which both read": "clusters cluster",
    "rlpipe does the waiting; set launcher.wait": "wait",
    "rlpipe writes the script; put shell lines in launcher.setup": "wrap",
    "rlpipe reads the job's id from sbatch's usual answer": "parsable quiet",
    "nothing would be submitted; try launcher.dry_run=true": "test-only help usage version",
}
# The sbatch options that rlpipe sets itself or cannot work with, and why.
RESERVED = {option: why for why, options in _REASONS.items() for option in options.split()}
# Options that have a key of their own in `launcher`, under the same name.
KEYED = ("partition", "account", "qos", "constraint", "gres")
# sbatch accepts only one of these.
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")


def is_gpu(resource: str) -> bool:
    """Whether an entry of a gres list, such as `gpu:a100:2`, asks for GPUs or a share of one."""
    return bool(re.match(r"(gres[:/])?(gpu|mps|shard)([:=]|$)", resource))


def _count_gpus(gres: str) -> int:
    count = 0
    for resource in filter(is_gpu, gres.split(",")):
        last = re.split("[:=]", resource)[-1]
        whole = re.match(r"(gres[:/])?gpu", resource)  # mps and shard count parts of one GPU
        count += int(last) if whole and last.isdecimal() else 1
    return count


def _check_gres(gres: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w./:+-]*(,[A-Za-z][\w./:+-]*)*", gres):
        raise ValueError("write it as name[:type][:count], such as gpu:a100:2")
    return gres


def _check_option(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise ValueError(f"'{name}' is not the long name of an sbatch option, such as mail-type")
    if name in RESERVED:
        raise ValueError(f"--{name} cannot be set here: {RESERVED[name]}")
    # sbatch accepts abbreviations, which would slip past the checks here.
    checked = (*RESERVED, *KEYED, *MEMORY_OPTIONS, *GPU_OPTIONS)
    if name not in checked and (meant := [full for full in checked if full.startswith(name)]):
        raise ValueError(f"'{name}' is short for {' or '.join(meant)}; write the name in full")


def _read_options(typed: Any) -> Any:
    """Normalise sbatch options: dashes in names, lists joined by commas, and nulls dropped."""
    if not isinstance(typed, dict | None):
        raise ValueError("give each option by its long name, as in launcher.sbatch.mail-type=END")
    options = {}
    for key, value in (typed or {}).items():
        options[str(key).replace("_", "-").removeprefix("--")] = value
    for name, value in list(options.items()):
        if value is None:
            del options[name]
            continue
        _check_option(name)
        if not isinstance(value, bool):
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            if isinstance(value, dict) or not text.isprintable():
                raise ValueError(f"{name} takes one line of text, or true for a flag")
            options[name] = text
    return options


class Launcher(Section):
    """The launcher's settings. conf/launcher/local.yaml describes each key."""

    kind: Literal["local", "slurm"]
    parallel: PositiveInt | None
    partition: SlurmWord | None
    account: Account | None
    qos: SlurmWord | None
    constraint: SlurmWord | None
    nodes: PositiveInt
    gpus: NonNegativeInt
    gres: Annotated[str, AfterValidator(_check_gres)] | None
    cpus: PositiveInt
    mem_gb: PositiveFloat | None
    timeout_min: PositiveInt
    signal_s: PositiveInt
    sbatch: Annotated[dict[str, bool | str], BeforeValidator(_read_options)]
    setup: Annotated[list[str], Listed]
    wait: bool
    dry_run: bool

    @property
    def gpus_per_node(self) -> int:
        """The GPUs that the job asks for on each node, by `gpus`, `gres` or `sbatch`."""
        return max(self._gpu_requests().values(), default=0)

    def sbatch_options(self) -> dict[str, bool | str]:
        """The options that the user chooses, by their long names. False turns a flag off."""
        options = {name: getattr(self, name) for name in KEYED if getattr(self, name)}
        if list(self._gpu_requests()) == ["gpus"]:  # otherwise another option states this count
            options["gpus-per-node"] = str(self.gpus)
        if self.mem_gb:
            options["mem"] = f"{max(1, round(self.mem_gb * 1024))}M"  # to Slurm, 0 is all memory
        return options | self.sbatch

    def _gpu_requests(self) -> dict[str, int]:
        """GPUs per node, by each key that asks for some."""
        counts = {"gpus": self.gpus, "gres": _count_gpus(self.gres or "")}
        for name, value in self.sbatch.items():
            if name in ("gres", "tres-per-task"):
                counts[f"sbatch.{name}"] = _count_gpus(str(value))
            elif name in GPU_OPTIONS and value:  # [type:]count, or a list of them
                count = _count_gpus("gpu:" + str(value).replace(",", ",gpu:"))
                nodes = self.nodes if name == "gpus" else 1
                if count % nodes:
                    raise ValueError(f"sbatch.gpus={value} does not divide among {nodes} nodes")
                counts[f"sbatch.{name}"] = count // nodes
        return {key: count for key, count in counts.items() if count}

    @model_validator(mode="after")
    def _nodes_need_slurm(self) -> Self:
        if self.kind == "local" and (self.nodes > 1 or self.dry_run):
            raise ValueError("nodes and dry_run need launcher=slurm")
        return self

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        for name in KEYED:
            if name in self.sbatch and getattr(self, name):
                raise ValueError(f"{name} and sbatch.{name} are the same option; set only one")
        memory = [f"sbatch.{name}" for name in MEMORY_OPTIONS if name in self.sbatch]
        if memory and self.mem_gb:
            raise ValueError(f"{memory[0]} needs launcher.mem_gb=null: Slurm takes only one")
        if len(memory) > 1:
            raise ValueError(f"Slurm takes only one of {' and '.join(memory)}")
        requests = self._gpu_requests()
        if len(set(requests.values())) > 1:
            asked = " and ".join(f"{key} asks for {count}" for key, count in requests.items())
            raise ValueError(f"{asked} GPUs per node; set only one of them")
        return self

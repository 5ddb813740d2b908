"""Filtering the Slurm variables of the environment before calling sbatch.

Sites set defaults for their users in `SBATCH_*`. Those would override the script's #SBATCH lines,
so each variable for an option that the script sets is removed.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping

from rlpipe.config.sections.launcher import GPU_OPTIONS, MEMORY_OPTIONS, RESERVED, Launcher, is_gpu

# Most SLURM_* variables describe a job, and would mislead the next. Slurm never sets these per job.
SETTINGS = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET"),
    *("SLURM_ACCOUNT", "SLURM_PARTITION", "SLURM_QOS", "SLURM_RESERVATION", "SLURM_HINT"),
    *("SLURM_MPI_TYPE", "SLURM_TIME_FORMAT", "SLURM_DEBUG_FLAGS", "SLURM_EXIT_ERROR"),
)
# Further variables that Slurm sets inside a job, which a job submitted from it must not inherit.
JOB_BINDINGS = ("SBATCH_MEM_BIND", "SBATCH_CPU_BIND")
JOB_DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# The options whose variables are not named SBATCH_<OPTION>.
IRREGULAR = {
    "array": ["SBATCH_ARRAY_INX"],
    "bb": ["SBATCH_BURST_BUFFER"],
    "cpu-freq": ["SBATCH_CPU_FREQ_REQ"],
    "hint": ["SBATCH_HINT", "SLURM_HINT"],
    "mem": ["SBATCH_MEM_PER_NODE"],
    "switches": ["SBATCH_REQ_SWITCH", "SBATCH_WAIT4SWITCH"],
    "time": ["SBATCH_TIMELIMIT"],
    "verbose": ["SBATCH_DEBUG"],
}


def site_variables(launcher: Launcher, environment: Mapping[str, str]) -> dict[str, str]:
    """The site's Slurm variables, without those that would overrule the launcher."""
    in_job = "SLURM_JOB_ID" in environment
    kept = {
        name: value
        for name, value in environment.items()
        if name in SETTINGS or name.startswith("SBATCH_")
        if not (in_job and name.startswith(JOB_BINDINGS))
    }
    for option in _script_options(launcher):
        for name in IRREGULAR.get(option, [f"SBATCH_{option.upper().replace('-', '_')}"]):
            kept.pop(name, None)
    # Of the site's resources, those that are not GPUs stay, such as scratch space.
    gres = kept.pop("SBATCH_GRES", "").split(",")
    if others := [
        entry for entry in gres if entry and not (launcher.gpus_per_node and is_gpu(entry))
    ]:
        kept["SBATCH_GRES"] = ",".join(others)
    # The job needs the environment in which its terms were traced. A site may add to it.
    exports = kept.pop("SBATCH_EXPORT", "").split(",")
    if added := [entry for entry in exports if entry.upper() not in ("", "ALL", "NONE", "NIL")]:
        kept["SBATCH_EXPORT"] = ",".join(["ALL", *added])
    return kept


def _script_options(launcher: Launcher) -> set[str]:
    """The options that the script sets, and those that conflict with them."""
    options = {*launcher.sbatch_options(), *RESERVED} - {"clusters", "gpus-per-socket"}
    if options & set(MEMORY_OPTIONS):
        options |= set(MEMORY_OPTIONS)
    if launcher.gpus_per_node:
        options |= {*GPU_OPTIONS, "gpus-per-socket"}
    return options


@contextlib.contextmanager
def submitting(launcher: Launcher) -> Iterator[None]:
    """Filter `os.environ` for sbatch during the block. This also works inside another job."""
    import submitit

    kept = site_variables(launcher, os.environ)
    with submitit.helpers.clean_env(JOB_DEVICES if "SLURM_JOB_ID" in os.environ else ()):
        os.environ.update(kept)
        yield

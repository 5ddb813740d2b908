"""A run's progress from 0 to 1, which raising `total_steps` never lowers, and its schedules."""

import logging
from collections.abc import Mapping

from rlpipe.config.parts import Budget
from rlpipe.config.sections.schedules import Schedule

log = logging.getLogger(__name__)

EXTENSION = "extension"  # its key in a checkpoint's notes
Extension = tuple[int, float]  # the step at which a run was last extended, and its progress there


def progress_at(step: int, total_steps: int, extension: Extension | None) -> float:
    """The share of the run that is done, rising linearly from its start or last extension."""
    start, reached = extension or (0, 0.0)
    return reached + (1 - reached) * max(step - start, 0) / max(total_steps - start, 1)


def logged_values(schedules: Mapping[str, Schedule], step: int) -> dict[str, float]:
    """The scheduled values in force at a step, as metrics. A list gives one for each element."""
    logged: dict[str, float] = {}
    for key, schedule in schedules.items():
        if isinstance(value := schedule.plain(step), list):
            logged |= {f"schedule/{key}.{index}": part for index, part in enumerate(value)}
        else:
            logged[f"schedule/{key}"] = value
    return logged


def extended(
    step: int, trained: Budget, total_steps: int, extension: Extension | None
) -> Extension | None:
    """The extension with which a run that had the budget `trained` resumes at `step`.

    With a larger `total_steps`, the rest of the schedule is stretched over the remaining steps.
    """
    if total_steps <= trained.total_steps:
        return extension
    reached = progress_at(step - trained.batch_steps, trained.total_steps, extension)
    log.info(
        "The schedule does not start over: a linear learning rate falls from the "
        f"{100 * (1 - reached):.3g}% of its first value that it had reached, to zero at step "
        f"{total_steps:,}. For a higher rate, choose another schedule with "
        "accept_changes=true, or start a new run with init_from."
    )
    return step, reached

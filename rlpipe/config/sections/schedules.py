"""Schedules: numbers of the task or the algorithm that change with the environment steps."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from rlpipe.config.sections.base import Section

MAX_POINTS = 1000


class Schedule(Section):
    """A piecewise linear function of the environment steps, constant before and after its points.

    Two points at one step make a jump. A value is a number, or a list such as a range.
    """

    steps: Annotated[list[NonNegativeFloat], Field(min_length=1, max_length=MAX_POINTS)]
    values: list[float] | list[list[float]]

    def at(self, step: Any) -> Any:
        """The float32 value at a step. For a JAX scalar it is a JAX array."""
        values = np.array(self.values, np.float32)
        value, step = values[0], np.float32(0) + step
        for (start, end), (low, high) in zip(pairwise(self.steps), pairwise(values), strict=True):
            if end > start:
                share = ((step - start) / (end - start)).clip(0, 1)
                value = (step < start) * value + (step >= start) * (
                    low * (1 - share) + high * share
                )
            else:
                value = (step < start) * value + (step >= start) * high
        return value

    def plain(self, step: int) -> Any:
        """The value at a step as Python floats of 6 significant digits, for storing."""
        digits = np.vectorize(lambda number: float(f"{number:.6g}"))
        return digits(self.at(step)).tolist()

    @model_validator(mode="after")
    def _points_are_in_order(self) -> Self:
        if len(self.steps) != len(self.values):
            raise ValueError("give as many values as steps")
        if self.steps != sorted(self.steps):
            raise ValueError("steps must not decrease")
        if len({np.size(value) for value in self.values}) > 1:
            raise ValueError("all values must have the same length")
        return self


def by_dotted_key(schedules: Any, prefix: str = "") -> Any:
    """Flatten nested schedules into a mapping by dotted key, dropping those that are null."""
    if not isinstance(schedules, Mapping):
        return {} if schedules is None else schedules
    found: dict[str, Any] = {}
    for name, child in schedules.items():
        points = isinstance(child, Mapping) and any(
            isinstance(child.get(part), list) for part in Schedule.model_fields
        )
        if isinstance(child, Mapping) and not points:
            found |= by_dotted_key(child, f"{prefix}{name}.")
        elif child is not None:
            found[f"{prefix}{name}"] = child
    return found


Schedules = Annotated[dict[str, Schedule], BeforeValidator(by_dotted_key)]


def values_at(schedules: Mapping[str, Schedule], step: Any) -> dict[str, Any]:
    """The value of each scheduled key at a step."""
    return {key: schedule.at(step) for key, schedule in schedules.items()}

"""The schema of `search`, and the space that a command's overrides span."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from rlpipe.config.sections.base import Section
from rlpipe.errors import UserError

if TYPE_CHECKING:  # so that a worker need not import Hydra
    from hydra.core.override_parser.types import Override

MAX_TRIALS = 1000
Value = int | float | str  # a choice is stored as its text
Params = dict[str, Value]


class Search(Section):
    """How a multirun (-m) chooses its trials: as a grid, or with Optuna."""

    kind: Literal["grid", "optuna"]
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)]
    metric: str
    direction: Literal["auto", "maximize", "minimize"]
    seeds: Annotated[int, Field(ge=1, le=20)]
    checks: Annotated[int, Field(ge=1, le=100)]
    sampler: str
    sampler_args: dict[str, Any]
    pruner: str
    pruner_args: dict[str, Any]
    seed: NonNegativeInt


class Axis(BaseModel):
    """One key's search space: `choices`, or the numbers from `low` to `high` inclusive."""

    prefix: str = ""  # the pluses that were typed before the key
    choices: list[str] = []
    low: int | float = 0
    high: int | float = 0
    step: int | float | None = None  # an int if the axis is of integers
    log: bool = False

    @classmethod
    def of(cls, override: "Override", choices: list[str]) -> "Axis":
        """The axis of a sweep override. `choices` are its values, unless it is numeric."""
        sweep: Any = override.value()
        key = override.key_or_group
        prefix = override.get_key_element().removesuffix(key)
        tags: set[str] = getattr(sweep, "tags", set())
        if tags - {"log"} or (tags and choices):
            raise UserError(f"{key}: the only tag is log, for an interval or a range of numbers.")
        step: int | float | None
        if override.is_interval_sweep():
            low, high, step = sweep.start, sweep.end, 1 if isinstance(sweep.start, int) else None
        elif override.is_range_sweep():
            low, step = sweep.start, sweep.step
            high = low + step * (math.ceil(round((sweep.stop - low) / step, 9)) - 1)
            if not all(isinstance(number, int) for number in (low, step)):
                low, high, step = float(low), round(high, 12), float(step)
            low, high, step = (high, low, -step) if step < 0 else (low, high, step)
        else:
            return cls(prefix=prefix, choices=sorted(set(choices)))
        if not -math.inf < low <= high < math.inf:
            raise UserError(f"{key}: its range is empty or infinite. Write the low end first.")
        if tags and (low <= 0 or not (step is None or (step == 1 and isinstance(step, int)))):
            raise UserError(f"{key}: tag(log, ...) needs a low end above zero, and no step.")
        return cls(prefix=prefix, low=low, high=high, step=step, log=bool(tags))

    @property
    def size(self) -> float:
        """The number of values on the axis, which is infinite for a continuous one."""
        if self.choices or self.low == self.high:
            return len(self.choices) or 1
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    def at(self, share: float) -> Value:
        """The value at the fraction `share`, from 0 to 1, of the way along the axis."""
        if self.choices:
            return self.choices[round(share * (len(self.choices) - 1))]
        if self.log:
            return self.tidy(self.low * (self.high / self.low) ** share)
        return self.tidy(self.low + share * (self.high - self.low))

    def tidy(self, number: float) -> int | float:
        """Round to the axis's step, or else to enough digits to tell 10,000 values apart."""
        if self.step:
            number = self.low + self.step * round((number - self.low) / self.step)
            return number if isinstance(number, int) else round(number, 12)
        scale = min(number if self.log else math.inf, self.high - self.low) or 1
        return min(max(round(number, 3 - math.floor(math.log10(scale))), self.low), self.high)

    def __str__(self) -> str:
        if self.choices:
            return f"choice({','.join(self.choices)})"
        text = f"{self.low:g} to {self.high:g}"
        if self.step:
            text += f" in steps of {self.step}"
        return f"{text}, log" if self.log else text


Space = dict[str, Axis]


def as_overrides(space: Space, params: Params) -> list[str]:
    """The overrides that set each key of the space to its value in `params`."""
    return [f"{axis.prefix}{key}={params[key]}" for key, axis in space.items()]

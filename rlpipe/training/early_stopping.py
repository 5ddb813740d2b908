"""The interface through which a study may end a run before `total_steps`."""

from typing import Protocol

from rlpipe.runs.metrics import Row


class EarlyStopping(Protocol):
    """Decides from a run's metrics whether to stop it. See `rlpipe.search.pruning.Pruning`."""

    @property
    def needs_evaluation(self) -> bool:
        """Whether the latest iteration's row must get an evaluation's scores."""

    def require_metric(self, row: Row) -> None:
        """Raise if the run will never log the metric that it is judged by."""

    def check(self, logged_step: int) -> bool:
        """Whether to stop the run, judged by the rows up to a step."""

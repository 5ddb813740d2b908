"""What the training loop asks of whatever may end a run before its budget, as a study does."""

from typing import Protocol

from rlpipe.runs.metrics import Row


class EarlyStopping(Protocol):
    """A judge of a run's metrics. `rlpipe.search.pruning.Pruning` is one."""

    pruned: bool

    @property
    def needs_evaluation(self) -> bool:
        """Whether the latest iteration's row must get an evaluation's scores."""

    def require_metric(self, row: Row) -> None:
        """Raise if the run will never log the metric that it is judged by."""

    def check(self, logged_step: int) -> bool:
        """Whether to stop the run, judged by the rows up to a step."""

    def conclude(self, state: str) -> None:
        """Record the outcome, "finished" or "pruned", once the run is saved."""

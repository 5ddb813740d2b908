"""Choosing a study's metric and direction, if they are `auto`."""

import logging
from collections.abc import Sequence

from rlpipe.config.schema import Config
from rlpipe.config.scores import AUTO, RETURN, choose_score, defining_values, unequal_parts
from rlpipe.config.sections.search import Search
from rlpipe.errors import UserError
from rlpipe.runs.study import Study

log = logging.getLogger(__name__)


def with_objective(configs: Sequence[Config], begun: Study | None) -> Search:
    """The `search` section, with any `auto` metric or direction resolved.

    `configs` are sample points of the space. A `begun` study that has scores keeps its objective.
    """
    search, rows = configs[0].search, list(map(defining_values, configs))
    metric, direction = search.metric, search.direction
    scored = begun and any(trial.reports or trial.value is not None for trial in begun.trials())
    if begun and scored and metric in (AUTO, (before := begun.record.search).metric):
        metric, direction = before.metric, before.direction if direction == AUTO else direction
    if not (score := choose_score(metric, direction, configs, rows)):
        raise UserError(
            f"The space changes {unequal_parts(RETURN, rows)[0]}, so the trials' returns are not "
            "comparable, and task.scores names no metric that is. Set search.metric=eval/NAME and "
            "search.direction."
        )
    if unequal := unequal_parts(score.metric, rows):
        log.warning(
            f"Warning: the space changes {unequal[0]}, on which {score.metric} depends. The study "
            "would favour a setting that inflates the score over a good policy. For a new study, "
            "leave search.metric out, or set it to one of task.scores, as eval/NAME."
        )
    elif metric == AUTO and score.metric != RETURN:
        log.info(
            f"The space changes the rewards, so the study will {score.direction} {score.metric}."
        )
    return search.model_copy(update=score._asdict())

"""Creating study.json, and checking that a command describes the study that it resumes."""

import uuid
from collections.abc import Callable
from pathlib import Path

from rlpipe.config.changes import chosen_values
from rlpipe.config.inheritance import kept_values, with_kept_values
from rlpipe.config.schema import Config
from rlpipe.config.sections.search import Params, Search, Space
from rlpipe.config.validate import nest
from rlpipe.errors import UserError
from rlpipe.prepare.folder import planned
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import Origin
from rlpipe.runs.study import Record, Study
from rlpipe.search.shared_inputs import require_same_inputs

Compose = Callable[[Params], tuple[Config, Origin]]


def with_original_defaults(path: Path, compose: Compose) -> Compose:
    """Wrap `compose` to apply the defaults that the study in `path` began with."""
    if not ((study := Study.at(path)) and study.trials()):
        return compose
    stored, first_format = nest(study.record.values), study.record.first_format

    def composed(params: Params) -> tuple[Config, Origin]:
        config, origin = compose(params)
        return with_kept_values(config, kept_values(stored, first_format), origin.given), origin

    return composed


def record_at(search: Search, space: Space, point: Params, compose: Compose) -> Record:
    """The study's record with `point` as its reference. Raises UserError for a bad model."""
    config, origin = compose(point)
    with planned(config, origin.run, origin.typed) as plan:
        values = chosen_values(plan.config) | {"eval.episodes": config.eval.episodes}
    return Record(search=search, space=space, reference=point, values=values)


def first_record(search: Search, space: Space, points: list[Params], compose: Compose) -> Record:
    """The study's record at the first of the points whose model can be built."""
    errors = []
    for point in points:
        try:
            return record_at(search, space, point, compose)
        except UserError as error:
            errors.append(error)
    raise errors[0]


def open_study(path: Path, record: Record, compose: Compose, accept_changes: bool) -> Study:
    """Create or resume the study in `path`. Raises UserError if it differs from `record`."""
    if (old := Study.at(path)) and (trials := old.trials()):
        before = old.record
        if before.space == record.space and before.reference != record.reference:
            record = record_at(record.search, record.space, before.reference, compose)
        scored = any(trial.reports or trial.value is not None for trial in trials)
        if lines := _differences(before, record, scored):
            raise UserError(
                f"{path} holds a study with another space or config:{''.join(lines)}\nTo resume "
                "it, repeat its original command. For a new study, name another exp_dir."
            )
        if not accept_changes:
            require_same_inputs(path, [compose(record.reference)])
        record = record.model_copy(update={"first_format": before.first_format})
    if not (path / ".sweep").exists():
        write_text(path / ".sweep", uuid.uuid4().hex)
    study = Study(path, record)
    study.save()
    return study


def _differences(before: Record, now: Record, scored: bool) -> list[str]:
    pairs: dict[str, tuple[object, object]]
    if before.space != now.space:
        keys = {**before.space, **now.space}
        pairs = {key: (before.space.get(key, "fixed"), now.space.get(key, "fixed")) for key in keys}
    else:
        keys = before.values | now.values
        pairs = {key: (before.values.get(key), now.values.get(key)) for key in keys}
    for key in ("metric", "direction", "seeds", "checks") if scored else ():
        pairs[f"search.{key}"] = getattr(before.search, key), getattr(now.search, key)
    return [f"\n  {key}: {old} -> {new}" for key, (old, new) in pairs.items() if old != new]

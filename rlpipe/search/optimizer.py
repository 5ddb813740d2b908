"""Optuna, without a database: its study is rebuilt in memory from the trials' folders."""

import itertools
import warnings
from typing import Any

from rlpipe.config.sections.search import Axis, Params, Search
from rlpipe.config.targets import import_target
from rlpipe.env.terms import blaming
from rlpipe.errors import UserError, suggest
from rlpipe.runs.study import Record, Study, StudyTrial

try:
    import optuna
    from optuna import distributions
    from optuna.trial import TrialState
except ImportError as error:
    raise UserError(f"search=optuna: {error}. Install rlpipe's extra `search`.") from None

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

CLASSES: dict[str, dict[str, tuple[Any, dict[str, Any]]]] = {
    "sampler": {
        "tpe": (optuna.samplers.TPESampler, {"multivariate": True, "constant_liar": True}),
        "random": (optuna.samplers.RandomSampler, {}),
    },
    "pruner": {
        "halving": (
            optuna.pruners.SuccessiveHalvingPruner,
            {"min_resource": 2, "reduction_factor": 2},
        ),
        "hyperband": (optuna.pruners.HyperbandPruner, {}),
        "median": (optuna.pruners.MedianPruner, {}),
        "none": (optuna.pruners.NopPruner, {}),
    },
}
# These pruners store state at each check, so a rebuilt study must replay the checks.
STATEFUL_PRUNERS = (optuna.pruners.SuccessiveHalvingPruner, optuna.pruners.HyperbandPruner)
TRIES = 10  # the sampler's attempts at a new point, before one is drawn at random


def require_classes(search: Search) -> None:
    """Raise UserError if the sampler or the pruner cannot be built."""
    _build("sampler", search, seed=0)
    _build("pruner", search)


def propose(record: Record, trials: list[StudyTrial], number: int) -> Params:
    """Sample a point that no trial has used. The result depends only on the arguments."""
    search, taken = record.search, [trial.params for trial in trials]
    study = _empty_study(search, pruner=None)
    study.add_trials(_as_optuna_trial(trial, record) for trial in trials)
    at_random = search.model_copy(update={"sampler": "random", "sampler_args": {}})
    for attempt in itertools.count():
        seed = hash((search.seed, number, attempt)) % 2**32
        # A grid or QMC sampler starts over in each rebuilt study, so it gets one try per trial.
        own = search if attempt < TRIES + len(trials) else at_random
        study.sampler = _build("sampler", own, seed=seed)
        with blaming("search.sampler"):
            asked = study.ask(_distributions(record))
        study.tell(asked, state=TrialState.FAIL)
        params = {
            key: asked.params[key] if axis.choices else axis.tidy(asked.params[key])
            for key, axis in record.space.items()
        }
        if params not in taken:
            return params
    raise AssertionError("unreachable")


def should_prune(record: Record, trials: list[StudyTrial], number: int) -> bool:
    """Whether the pruner stops trial `number`, given the intermediate scores of all trials."""
    pruner = _build("pruner", record.search)
    study = _empty_study(record.search, pruner)
    asked = []
    for trial in trials:
        study.enqueue_trial(trial.params)
        asked.append((trial, study.ask(_distributions(record))))
    # Trial `number` reports last, so that it is judged against all the others.
    for trial, replayed in sorted(asked, key=lambda pair: pair[0].number == number):
        for check, value in trial.reports.items():
            replayed.report(value, check)
            if isinstance(pruner, STATEFUL_PRUNERS) and check < max(trial.reports):
                replayed.should_prune()
        with blaming("search.pruner"):
            verdict = bool(trial.reports) and replayed.should_prune()
        if trial.state == "finished":
            study.tell(replayed, trial.value)
        elif trial.state != "unfinished":
            study.tell(replayed, state=TrialState.PRUNED)
    return verdict


def importances(study: Study, trials: list[StudyTrial]) -> dict[str, float]:
    """Each key's importance, by PED-ANOVA on the trials' ranks. Empty below four trials."""
    ranked, shapes = study.ranked(trials), _distributions(study.record)
    if len(ranked) < 4:
        return {}
    by_rank = optuna.create_study(direction="minimize")
    by_rank.add_trials(
        optuna.trial.create_trial(value=rank, params=trial.params, distributions=shapes)
        for rank, trial in enumerate(ranked)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(by_rank, evaluator=evaluator)


def _build(role: str, search: Search, **more: Any) -> Any:
    name, known = getattr(search, role), CLASSES[role]
    if "." not in name and name not in known:
        raise UserError(f"search.{role}={name}: no such {role}. {suggest(name, known)}")
    kind, defaults = known.get(name) or (import_target(f"search.{role}", name), {})
    if kind is optuna.pruners.HyperbandPruner:
        more["max_resource"] = search.checks
    try:
        return kind(**defaults | more | getattr(search, f"{role}_args"))
    except (TypeError, ValueError, ImportError) as error:
        raise UserError(f"search.{role}={name}: {error}. See search.{role}_args.") from None


def _empty_study(search: Search, pruner: Any) -> "optuna.Study":
    sampler = optuna.samplers.RandomSampler(0)
    options = {"study_name": "rlpipe", "direction": search.direction}
    return optuna.create_study(sampler=sampler, pruner=pruner, **options)


def _distributions(record: Record) -> dict[str, Any]:
    def of(axis: Axis) -> Any:
        if axis.choices:
            return distributions.CategoricalDistribution(axis.choices)
        whole = isinstance(axis.step, int)
        kind = distributions.IntDistribution if whole else distributions.FloatDistribution
        return kind(axis.low, axis.high, log=axis.log, step=axis.step)

    return {key: of(axis) for key, axis in record.space.items()}


def _as_optuna_trial(trial: StudyTrial, record: Record) -> Any:
    """Convert a trial to Optuna's form.

    Samplers ignore failed trials, so a failure is given as pruned without a score, which ranks
    last.
    """
    states = {"finished": TrialState.COMPLETE, "unfinished": TrialState.RUNNING}
    return optuna.trial.create_trial(
        state=states.get(trial.state, TrialState.PRUNED),
        value=trial.value,
        params=trial.params,
        distributions=_distributions(record),
        intermediate_values={} if trial.state == "failed" else trial.reports,
    )

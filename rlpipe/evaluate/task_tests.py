"""Running the terms of `task.tests` on an export. docs/tasks.md says how to write one."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlpipe.config.sections.task import TestTerm
from rlpipe.config.targets import describe
from rlpipe.env.terms import Function, bind
from rlpipe.env.training_env import TrainingEnv
from rlpipe.evaluate.plain import Export, LeftOut
from rlpipe.runs.verdict import Problem, verdict_of


class Curves(NamedTuple):
    """Success rates as a function of difficulty, which go into eval.json and a plot."""

    label: str
    x: Sequence[float]
    success: Mapping[str, Sequence[float]]  # a share for each x, by the curve's name


class Outcome(NamedTuple):
    """The result of a test. A test may also return only its `figures`."""

    figures: Mapping[str, float]
    summary: str = ""  # the figures in a line, with their units
    problems: Sequence[Problem] = ()
    curves: Curves | None = None


def watched_by(watch: Callable[..., Problem | None]) -> Callable[[Function], Function]:
    """Decorate a test with a `watch` that predicts its failure. See `LearningGuard`."""

    def mark(test: Function) -> Function:
        test.watch = watch  # type: ignore[attr-defined]
        return test

    return mark


def too_few_successes(share: float, what: str, advice: str, enough: float) -> list[Problem]:
    """A problem if the success rate `share` is under `enough`, and a fatal one under half of it."""
    finding = f"The policy {what} in only {share:.0%} of the episodes."
    return [Problem("low_success", finding, advice, share < enough / 2)] if share < enough else []


class TaskTests(NamedTuple):
    """A task's tests, and what they need to know of the run."""

    terms: Mapping[str, TestTerm]
    episodes: Mapping[str, int]  # of each test that is to run, by its name
    actor_group: str
    defining_values: dict[str, Any]  # see `rlpipe.config.scores`

    def run(self, env: TrainingEnv, folder: Path | None) -> dict[str, Outcome | str]:
        """Run the tests on the export in `folder`. Returns each outcome, or why there is none."""
        if env.task is None:
            return dict.fromkeys(
                self.episodes, "the export of a task.make environment has no scene"
            )
        if folder is None:
            return dict.fromkeys(self.episodes, "the policy could not be exported")
        outcomes: dict[str, Outcome | str] = {}
        try:
            export = Export(folder, env.task, self.actor_group, self.defining_values)
            with export.pool, jax.default_device(jax.local_devices(backend="cpu")[0]):
                for name, count in self.episodes.items():
                    outcomes[name] = _run(name, self.terms[name], export, count)
        except Exception as error:
            return dict.fromkeys(self.episodes, _reason(error)) | outcomes
        return outcomes


def judged(outcomes: Mapping[str, Outcome | str], cause: Problem | None = None) -> dict[str, Any]:
    """The `tests` and the `verdict` of eval.json. `cause` is a problem seen during training."""
    ran = {name: it for name, it in outcomes.items() if isinstance(it, Outcome)}
    tests: dict[str, Any] = {name: {"left_out": reason} for name, reason in outcomes.items()}
    tests |= {name: {**it.figures, "summary": it.summary} for name, it in ran.items()}
    for name, it in ran.items():
        tests[name] |= {"curves": it.curves._asdict()} if it.curves else {}
    problems = [cause] if cause else [problem for it in ran.values() for problem in it.problems]
    return {"tests": tests, "verdict": verdict_of(problems) if problems or ran else None}


def _run(name: str, term: TestTerm, export: Export, episodes: int) -> Outcome | str:
    try:
        test = bind(f"task.tests.{name}", term, positional=2)
        found = test.function(export, episodes, **test.config.params)
        figures, summary, problems, curves = found if isinstance(found, Outcome) else Outcome(found)
        numbers = {key: v if isinstance(v, int) else float(v) for key, v in figures.items()}
        numbers = {key: round(v, 4) for key, v in numbers.items() if math.isfinite(v)}
        summary = summary or ", ".join(f"{key} {value:.4g}" for key, value in numbers.items())
        checked = [problem._replace(fatal=bool(problem.fatal)) for problem in problems]
        return Outcome(
            {"episodes": episodes, **numbers}, summary, checked, curves and _plain(curves)
        )
    except Exception as error:  # a user's test may fail in any way, and must not end the run
        return _reason(error)


def _plain(curves: Curves) -> Curves:
    def rounded(values: Sequence[float]) -> list[float]:
        return [round(float(value), 4) for value in values]

    success = {name: rounded(shares) for name, shares in curves.success.items()}
    return Curves(str(curves.label), rounded(curves.x), success)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, LeftOut) else f"it failed with {describe(error)}"

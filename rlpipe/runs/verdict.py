"""A run's verdict: whether its policy works, and if not, why and what to try."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

FAILED, WEAK, PASSED = "failed", "weak", "passed"


class Problem(NamedTuple):
    """A failure or a weakness of a policy, with the evidence and advice."""

    cause: str  # a name for programs, such as `stands_still`
    finding: str  # a sentence, with the figures that show it
    advice: str  # what to try
    fatal: bool = True  # False for a weakness of a policy that does its task

    def __str__(self) -> str:
        return f"{self.finding}\n  Try: {self.advice}"


def verdict_of(problems: Sequence[Problem]) -> dict[str, Any]:
    """The `verdict` of eval.json and status.json. A failed one lists only fatal problems."""
    fatal = [problem for problem in problems if problem.fatal]
    result = FAILED if fatal else WEAK if problems else PASSED
    return {"result": result, "problems": [problem._asdict() for problem in fatal or problems]}


def read_verdict(record: Mapping[str, Any] | None) -> tuple[str, list[Problem]]:
    """The result and the problems in eval.json or status.json. Empty if absent or damaged."""
    try:
        verdict = (record or {})["verdict"]
        return str(verdict["result"]), [Problem(**problem) for problem in verdict["problems"]]
    except (KeyError, TypeError):
        return "", []


def brief_verdict(record: Mapping[str, Any] | None) -> str:
    """The result with its causes, as in `failed: stands_still`. Empty if there is none."""
    result, problems = read_verdict(record)
    causes = dict.fromkeys(str(problem.cause) for problem in problems)
    return f"{result}: {', '.join(causes)}" if causes else result


def tests_of(record: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """The results of an evaluation's tests, by name, without any that are damaged."""
    tests = (record or {}).get("tests")
    items = tests.items() if isinstance(tests, dict) else ()
    return {name: figures for name, figures in items if isinstance(figures, dict)}


def score_lines(record: Mapping[str, Any]) -> list[str]:
    """Format an evaluation's non-zero scores, and then each test's result.

    A score with the same name as a test's figure is shown as `eval/NAME`, since the two differ.
    """
    hidden, tests = ("format", "step", "episodes", "return_std", "terminated"), tests_of(record)
    tested = {key for figures in tests.values() for key in figures}
    scores = ", ".join(
        f"{f'eval/{key}' if key in tested else key} {value:.4g}"
        for key, value in record.items()
        if key not in hidden
        and isinstance(value, float)
        and (value or key in ("return", "success"))
    )
    over = f"Over {record.get('episodes')} episodes of the training environment: "
    lines = [over + scores if "episodes" in record else scores]
    if tests:
        lines.append("Tests of the export in plain MuJoCo, without noise or randomisation:")
    width = max(map(len, tests), default=0) + 2
    for name, figures in tests.items():
        text = str(figures.get("summary", f"left out: {figures.get('left_out')}"))
        lines.append(f"  {name + ':':<{width}}" + text.replace("\n", "\n  " + " " * width))
    return lines

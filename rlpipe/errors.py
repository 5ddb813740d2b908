"""The two ways in which a command fails without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The user's config or file is at fault. The message gives the cause and the fix."""

    exit_code = 2


class RunFailed(Exception):
    """The run cannot continue. The message names the cause."""

    exit_code = 1


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid choice, and lists them all if they are few."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(word, options, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else ""
    if options and (len(options) <= 12 or not nearest):
        hint += f" Choices: {', '.join(options[:40])}{', ...' if len(options) > 40 else '.'}"
    return hint.strip()

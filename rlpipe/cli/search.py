"""`rlpipe -m search=optuna`: run a hyperparameter study."""

import shlex
from pathlib import Path

from rlpipe.prepare.request import Request
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.study import BEST
from rlpipe.search.report import study_table
from rlpipe.search.study_setup import run_study


def run(request: Request) -> int:
    """Run the study and print its table. Exit with 1 if all trials have ended without a winner."""
    study, stopped_by = run_study(request)
    if study is None:
        return 0
    trials, place = study.trials(), RunFolder(study.path).argument
    print(f"\n{study_table(study, trials)}")
    unfinished = len(study.ranked(trials)) < max(len(trials), study.record.search.trials)
    if unfinished:
        print("The same command resumes the study.")
    if winner := study.winner(trials):
        folder = shlex.split(place)[0].partition("=")[2]
        again = shlex.join(["--config-dir", folder, "--config-name", Path(BEST).stem])
        print(f"Next:\n  rlpipe compare {place}\n  rlpipe {again}  # train the winner again")
    return 128 + stopped_by if stopped_by else int(not (winner or unfinished))

"""`rlpipe eval`."""

import shutil

from tabulate import tabulate

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.cli.request import Request
from rlpipe.launch.summary import scores_line
from rlpipe.runs.evaluations import save_evaluation


def run(request: Request) -> int:
    """Score a checkpoint, and keep the scores beside the run's earlier ones."""
    with opened_run(request) as subject:
        config, checkpoint = subject.config, subject.checkpoint()
        folder = results_folder(subject.folder)
        plot = folder.path / "eval_sweep.png"
        print(
            f"Evaluating step {checkpoint.step:,} with physics={config.physics.engine}.", flush=True
        )
        from rlpipe.training import robustness
        from rlpipe.training.exam import Exam

        exam = Exam.of(config, subject.model, checkpoint, subject.rival())
        record = exam.score().record(config, checkpoint.step)
        print(f"Over {config.eval.episodes} episodes: {scores_line(record)}")
        if wins := exam.against_league(checkpoint):
            record["league"] = wins
            print(tabulate(wins, "keys", floatfmt=".2f"))
        if config.eval.sweep:
            record["sweep"] = robustness.sweep(config, subject.model, checkpoint, subject.rival())
            print(robustness.report(record["sweep"], plot))
    kept = save_evaluation(folder, record | {"overrides": request.typed})
    if config.eval.sweep:
        shutil.copyfile(plot, kept.with_suffix(".png"))
    print(f"Wrote {folder.eval_file}, and kept it as {kept.relative_to(folder.path)}")
    return 0

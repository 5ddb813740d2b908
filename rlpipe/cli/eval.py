"""`rlpipe eval`."""

import shutil

from tabulate import tabulate

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.launch.summary import verdict_lines
from rlpipe.prepare.request import Request
from rlpipe.runs.verdict import score_lines
from rlpipe.system.secrets import masked


def run(request: Request) -> int:
    """Score and test a checkpoint, and keep the scores beside the run's earlier ones."""
    with opened_run(request, reads_typed=True) as subject:
        config, checkpoint = subject.config, subject.checkpoint()
        folder = results_folder(subject.folder)
        plot = folder.path / "eval_sweep.png"
        print(
            f"Evaluating step {checkpoint.step:,} with physics={config.physics.engine}.", flush=True
        )
        from rlpipe.evaluate import robustness
        from rlpipe.evaluate.policies import load_policy
        from rlpipe.evaluate.records import keep_evaluation
        from rlpipe.evaluate.runner import PolicyRunner
        from rlpipe.evaluate.task_tests import judged, planned_tests, run_tests
        from rlpipe.export.scratch import scratch_export

        runner = PolicyRunner.of(
            config, subject.model, checkpoint, subject.rival(), config.eval.episodes
        )
        result = runner.score()
        record = result.record(config, checkpoint.step, config.physics.engine)
        if not config.eval.sweep and (tests := planned_tests(config)):
            env = runner.player.env
            policy = load_policy(checkpoint, config, env.spec)
            with scratch_export(env, policy, subject.model) as exported:
                record |= judged(run_tests(config, env, exported, tests))
        print(*score_lines(record), *verdict_lines(record), sep="\n")
        if wins := runner.against_league(checkpoint):
            record["league"] = wins
            print(tabulate(wins, "keys", floatfmt=".2f"))
        if config.eval.sweep:
            record["sweep"] = robustness.sweep(config, subject.model, checkpoint, subject.rival())
            print(robustness.report(record["sweep"], plot))
    record["overrides"] = list(map(masked, request.typed))
    kept, *more = keep_evaluation(folder, config, runner.player.env, record, result.episodes)
    if config.eval.sweep:
        shutil.copyfile(plot, kept.with_suffix(".png"))
    print(f"Wrote {folder.eval_file}, and kept it as {kept.relative_to(folder.path)}")
    for file in more:
        print(f"Wrote {file}")
    return 0

"""`rlpipe eval`: score a checkpoint, and run its tests or a robustness sweep."""

import shutil
from typing import Any

from tabulate import tabulate

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.config.validate import updated
from rlpipe.launch.summary import verdict_lines
from rlpipe.prepare.request import Request
from rlpipe.runs.verdict import score_lines
from rlpipe.system.secrets import masked


def run(request: Request) -> int:
    """Score and test a checkpoint, and keep the scores beside the run's earlier ones."""
    with opened_run(request, reads_typed=True) as opened:
        config, checkpoint = opened.config, opened.checkpoint()
        folder = results_folder(opened.folder)
        plot = folder.path / "eval_sweep.png"
        print(
            f"Evaluating step {checkpoint.step:,} with physics={config.physics.engine}.", flush=True
        )
        from rlpipe.assemble import load_policy, make_runner, task_tests
        from rlpipe.evaluate import robustness
        from rlpipe.evaluate.opponents import against_league
        from rlpipe.evaluate.records import keep_evaluation
        from rlpipe.evaluate.runner import PolicyRunner
        from rlpipe.evaluate.task_tests import judged
        from rlpipe.export.scratch import scratch_export

        linked = opened.linked()

        def runner_with(changes: dict[str, Any]) -> PolicyRunner:
            changed, worlds = updated(config, changes), config.eval.episodes
            return make_runner(changed, opened.model, linked, checkpoint, worlds)

        runner = runner_with({})
        tests = task_tests(config, runner.player.algorithm)
        env, result = runner.player.env, runner.score()
        record = result.record(checkpoint.step)
        if tests.episodes and not config.eval.sweep:
            policy = load_policy(checkpoint, config, env.spec)
            with scratch_export(env, policy, opened.model) as exported:
                record |= judged(tests.run(env, exported))
        print(*score_lines(record), *verdict_lines(record), sep="\n")
        if wins := against_league(runner, checkpoint):
            record["league"] = wins
            print(tabulate(wins, "keys", floatfmt=".2f"))
        if config.eval.sweep:
            record["sweep"] = robustness.sweep(config.eval, config.task, runner_with)
            print(robustness.report(record["sweep"], plot))
    record["overrides"] = list(map(masked, request.typed))
    kept, *more = keep_evaluation(folder, env, record, result.episodes, config.eval.record)
    if config.eval.sweep:
        shutil.copyfile(plot, kept.with_suffix(".png"))
    print(f"Wrote {folder.eval_file}, and kept it as {kept.relative_to(folder.path)}")
    for file in more:
        print(f"Wrote {file}")
    return 0

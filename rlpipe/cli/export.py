"""`rlpipe export`."""

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.cli.request import Request
from rlpipe.config.validate import updated


def run(request: Request) -> int:
    """Export a checkpoint's policy."""
    with opened_run(request) as subject:
        checkpoint = subject.checkpoint()
        from rlpipe.training.assemble import make_env
        from rlpipe.training.export import export
        from rlpipe.training.snapshot import load_policy

        config = updated(subject.config, {"physics.engine": "native"})  # nothing is simulated
        env, folder = make_env(config, subject.model), results_folder(subject.folder).export
        networks, policy = load_policy(checkpoint, config, env)
        gap = export(env, networks, policy, checkpoint.step, subject.model, folder)
    print(f"Exported step {checkpoint.step:,} to {folder}. ONNX and JAX agree within {gap:.1e}.")
    return 0

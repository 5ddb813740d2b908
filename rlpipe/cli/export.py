"""`rlpipe export`: write a policy as ONNX, with the files that are needed to run it."""

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.config.validate import updated
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.prepare.request import Request


def run(request: Request) -> int:
    """Export a checkpoint's policy."""
    with opened_run(request) as opened:
        checkpoint = opened.checkpoint()
        from rlpipe.assemble import env_settings, load_policy
        from rlpipe.env.factory import build_env
        from rlpipe.export.bundle import export

        config = updated(opened.config, {"physics.engine": HOST_ENGINE})  # nothing is simulated
        env = build_env(env_settings(config, opened.model), opened.model, 1, training=False)
        policy, motors = load_policy(checkpoint, config, env.spec), config.export.motors
        folder = results_folder(opened.folder).export
        gap = export(env, policy, checkpoint.step, opened.model, folder, motors, opened.folder)
    print(f"Exported step {checkpoint.step:,} to {folder}. ONNX and JAX agree within {gap:.1e}.")
    return 0

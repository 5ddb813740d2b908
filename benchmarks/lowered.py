"""What one control step of Go1 asks of a device, counted from the lowered program. It needs no GPU.

MENAGERIE_ROOT=FOLDER python benchmarks/lowered.py [WORLDS]
"""

import math
import re
import sys

import jax
import numpy as np

from rlpipe.config.compose import compose
from rlpipe.env.factory import build_env
from rlpipe.prepare.folder import planned


def tensor_bytes(types: str) -> int:
    found = re.findall(r"tensor<((?:\d+x)*)[a-z]+(\d+)>", types)
    return sum(
        math.prod(map(int, dims.split("x")[:-1])) * -(-int(bits) // 8) for dims, bits in found
    )


def main() -> None:
    worlds = int(sys.argv[1]) if sys.argv[1:] else 4096
    with planned(compose(["robot=go1", "physics=warp", f"num_envs={worlds}"])) as plan:
        env = build_env(plan.config.environment, plan.model, worlds, training=True)
    state = jax.eval_shape(env.reset, np.zeros(2, np.uint32)).worlds.state
    ctrl = np.zeros((worlds, env.scene.model.nu), np.float32)
    text = env.engine.lower(state.physics, ctrl, state.fields).as_text()
    (call,) = (line for line in text.splitlines() if "custom_call" in line)
    calls = env.scene.substeps if "stablehlo.while" in text else 1
    inputs, outputs = call.rpartition(" : ")[2].split(" -> ")
    print(
        f"Per control step of {worlds} worlds: {calls} call(s) into Warp, "
        f"{calls * inputs.count('tensor')} operands, {calls * outputs.count('tensor')} results, "
        f"{calls * tensor_bytes(inputs) / 1e6:.1f} MB in, "
        f"{calls * tensor_bytes(outputs) / 1e6:.1f} MB out, "
        f"{calls * text.count('broadcast_in_dim')} broadcasts."
    )


if __name__ == "__main__":
    main()

"""The process in which `doctor` tests each device against NumPy. It prints a JSON line for each."""

import json

import jax
import numpy as np


def main() -> None:
    """Print each device's error in a matrix product, at two precisions."""
    matrix = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    exact = np.tanh(matrix.astype(float) @ matrix / 16)
    for device in dict.fromkeys([*jax.devices("cpu"), *jax.local_devices()]):
        errors = {}
        for precision in ("highest", "default"):
            with jax.default_matmul_precision(precision):
                result = jax.jit(lambda x: jax.numpy.tanh(x @ x / 16))(
                    jax.device_put(matrix, device)
                )
            errors[precision] = float(np.abs(np.asarray(result) - exact).max())
        report = {"platform": device.platform, "id": device.id, "kind": device.device_kind}
        print(json.dumps(report | errors), flush=True)


if __name__ == "__main__":
    main()

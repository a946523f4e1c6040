"""Microseconds for each update on a GPU, beside whichever of PyTorch and JAX are installed. TF32 is off for all."""

import os
from importlib.util import find_spec

from benchmarks.contenders import Case, jax_epoch, ours, pytorch
from benchmarks.timing import header, medians, row

CASES = [Case((784, 256, 128, 10), batch=128, updates=400), Case((784, 4096, 4096, 10), batch=4096, updates=15)]


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else JAX takes most of the memory
    for case in CASES:
        epochs = {"bp": ours(case, engine="gpu")}
        if find_spec("torch"):
            epochs |= {"PyTorch eager": pytorch(case, "cuda"), "PyTorch, CUDA graph": pytorch(case, "cuda", graph=True)}
        if find_spec("jax"):
            import jax

            epochs[f"JAX on {jax.default_backend()}"] = jax_epoch(case)
        if case is CASES[0]:
            header(["Network, batch", *epochs])
        times = medians(epochs, rounds=7)
        row(case, *(f"{1e6 * each / case.updates:,.0f} ({each / times['bp']:.2f}x bp)" for each in times.values()))


if __name__ == "__main__":
    main()

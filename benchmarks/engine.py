"""Microseconds for each update on one core, beside the peers. Needs `pip install torch jax`, on Linux."""

import os
import tracemalloc

from threadpoolctl import threadpool_info, threadpool_limits

import bp
from benchmarks import contenders
from benchmarks.contenders import Case, ours
from benchmarks.timing import header, medians, row

SMALL = Case((64, 64, 32, 10), batch=32, updates=1000)
MIDDLE = Case((784, 256, 128, 10), batch=128, updates=100)
WIDE = Case((784, 1024, 1024, 10), batch=512, updates=10)
PEERS = {
    "scikit-learn": contenders.scikit_learn,
    "PyTorch, fused Adam": contenders.pytorch,
    "JAX, jitted epoch": contenders.jax_epoch,
    "Numba on OpenBLAS": contenders.numba_on_blas,
}
ROUNDS = 11


def against_peers() -> None:
    header(["Network, batch", *PEERS, "bp", "Against the fastest"])
    for case in (SMALL, MIDDLE, WIDE):
        epochs = {name: make(case) for name, make in PEERS.items()} | {"bp": ours(case)}
        with threadpool_limits(1):
            *peers, own = (1e6 * seconds / case.updates for seconds in medians(epochs, ROUNDS).values())
        row(case, *peers, own, f"{min(peers) / own:.2f}x")
    print("OpenBLAS kernels:", {pool["architecture"] for pool in threadpool_info() if "architecture" in pool})


def main() -> None:
    times = medians({str(threads): ours(WIDE, threads=threads) for threads in (1, 2)}, ROUNDS)
    print(f"two threads against one on {WIDE}: {times['1'] / times['2']:.2f}x")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX has no other way to be held to one core
    times = medians({name: ours(MIDDLE, activation=name) for name in ("relu", "sigmoid", "tanh")}, ROUNDS)
    print(f"time against ReLU on {MIDDLE}:", {name: round(each / times["relu"], 2) for name, each in times.items()})
    tracemalloc.start()
    ours(WIDE)()
    job = 4 * (bp.Network.of(WIDE.widths).size + WIDE.batch * sum(WIDE.widths))
    print(f"peak memory on {WIDE}: {tracemalloc.get_traced_memory()[1] / job:.1f}x the parameters and one batch")
    tracemalloc.stop()
    against_peers()


if __name__ == "__main__":
    main()

"""Bytes and time for each update when a run's two workers are on two test hosts. Needs what tests/cluster needs."""

from benchmarks.contenders import Case
from benchmarks.timing import header, row
from benchmarks.workers import arguments
from tests.cluster.compose import Stack

CASES = {
    Case((784, 256, 128, 10), batch=1024, updates=10): 100,
    Case((784, 256, 128, 10), batch=8192, updates=2): 100,
    Case((784, 1024, 1024, 10), batch=4096, updates=2): 30,
}


def main() -> None:
    stack = Stack(BP_WORKER_CPUS="1")
    try:
        stack.up()
        header(["Network, batch", "One worker, ms", "Two hosts, ms", "Speed-up", "MB received by each host"])
        for case, epochs in CASES.items():
            command = arguments(case, stack.data, epochs)
            one = stack.bp(*command)
            before = stack.hosts.received_bytes("worker-1")
            two = stack.bp(*command, "cluster.workers=2")
            received = stack.hosts.received_bytes("worker-1") - before - case.rows.x.nbytes
            assert one["weights_sha256"] == two["weights_sha256"]
            times = [1000 * run["train_seconds"] / run["updates"] for run in (one, two)]
            row(case, *times, f"{times[0] / times[1]:.2f}x", f"{received / two['updates'] / 1e6:.2f}")
    finally:
        stack.down()


if __name__ == "__main__":
    main()

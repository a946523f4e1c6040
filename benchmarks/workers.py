"""Two Ray workers against one, on one machine, through the whole `bp train`."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.contenders import Case
from tests.project import Project, private_ray

CASE = Case((784, 256, 128, 10), batch=1024, updates=20)


def arguments(case: Case, folder: Path, epochs: int) -> list[str]:
    np.savez(folder / "data.npz", x=case.rows.x, y=case.rows.y)
    shape = [f"model.hidden={list(case.widths[1:-1])}", f"train.batch_size={case.batch}", f"train.epochs={epochs}"]
    plain = ["model.dropout=0", "data.valid_fraction=0", "data.test_fraction=0", "cluster.threads=1"]
    return ["train", "--data", "data.npz", *shape, *plain]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, private_ray(cpus=2) as cluster:
        project, command, ratios = Project(Path(folder)), arguments(CASE, Path(folder), epochs=40), []
        for _ in range(7):
            one, two = (project.json(*command, f"cluster.workers={count}", env=cluster) for count in (1, 2))
            assert one["weights_sha256"] == two["weights_sha256"]
            ratios.append(one["train_seconds"] / two["train_seconds"])
    print(
        f"two workers against one on {CASE}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()

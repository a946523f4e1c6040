"""Two Ray workers against one, on one machine, through the whole `bp train`."""

import json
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
    """Two one-worker runs at once show how much the machine itself gives for its second core."""
    with tempfile.TemporaryDirectory() as folder, private_ray(cpus=2) as cluster:
        project, command = Project(Path(folder)), arguments(CASE, Path(folder), epochs=50)
        ratios: dict[str, list[float]] = {"two workers": [], "the machine's ceiling": []}
        for _ in range(5):
            one, two = (project.json(*command, f"cluster.workers={count}", env=cluster) for count in (1, 2))
            assert one["weights_sha256"] == two["weights_sha256"]
            pair = [project.start(*command, "--json", env=cluster) for _ in range(2)]
            slower = max(json.loads(project.finish(process).stdout)["train_seconds"] for process in pair)
            ratios["two workers"].append(one["train_seconds"] / two["train_seconds"])
            ratios["the machine's ceiling"].append(2 * one["train_seconds"] / slower)
    for name, each in ratios.items():
        print(f"{name} against one on {CASE}: {statistics.median(each):.2f}x ({min(each):.2f} to {max(each):.2f})")


if __name__ == "__main__":
    main()

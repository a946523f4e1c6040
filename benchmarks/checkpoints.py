"""What checkpoints cost: the time to take and write one, as a share of the interval between two."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contenders import Case
from benchmarks.timing import header, medians, row
from bp.problem import Dataset
from bp.training import Trainer, initial_state
from bp_pipelines.config.schema import Cluster
from bp_pipelines.records import checkpoints
from tests import compact


def _checkpoint(folder: Path, trainer: Trainer) -> None:
    checkpoints.write(folder, checkpoints.Checkpoint(trainer.state()))


def main() -> None:
    header(["Network", "Training pauses, ms", "With the write, ms", "Of the interval"])
    for widths in ((784, 256, 128, 10), (784, 1024, 1024, 10)):
        plan, rows = compact.plan(widths), Case(widths, 32, 1).rows
        trainer = Trainer(plan, Dataset(rows, rows), initial_state(plan))
        with tempfile.TemporaryDirectory(dir=".") as folder:
            pause, whole = medians(
                {"pause": trainer.state, "all": partial(_checkpoint, Path(folder), trainer)}, 9
            ).values()
        row("-".join(map(str, widths)), 1000 * pause, 1000 * whole, f"{whole / Cluster().checkpoint_seconds:.1%}")


if __name__ == "__main__":
    main()

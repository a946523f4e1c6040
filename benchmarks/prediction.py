"""Processor time to predict with a loaded model, from a data frame. The weights are random.

The table is made up in the shape of the census table called adult. Each member has two hidden layers of 128.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bp
from benchmarks.timing import header, row
from bp.objectives import Objective
from bp_pipelines.config.schema import Data
from bp_pipelines.data.loader import Loader
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor

ROWS = 100_000
VALUES, LEVELS = (73, 20_000, 16, 119, 92, 94), (9, 16, 7, 15, 6, 5, 2, 41)


def made_up() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    numbers = {f"number {n}": rng.integers(count, size=ROWS) for n, count in enumerate(VALUES)}
    words = {f"kind {n}": [f"level {i}" for i in rng.integers(count, size=ROWS)] for n, count in enumerate(LEVELS)}
    return pd.DataFrame(numbers | words | {"target": rng.choice(["no", "yes"], ROWS)})


def model(path: Path, members: int, encoders: int) -> Predictor:
    loader, made = Loader(), []
    fitted = [
        loader.prepare(Data(name="file", path=str(path), target="target", seed=n), "float32") for n in range(encoders)
    ]
    for number in range(members):
        encoder = fitted[number % encoders].encoder
        network = bp.Network.of((encoder.inputs.width, 128, 128, 2))
        weights = network.initial_weights("he", number).astype("float32")
        made.append(Member(1 / members, encoder, network, Objective.of(encoder.target), weights))
    return Predictor(made)


def milliseconds(predictor: Predictor, rows: pd.DataFrame, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        predictor.predict(rows)
        times.append(time.process_time() - started)
    return 1e3 * float(np.median(times))


def main() -> None:
    frame = made_up()
    header(["Members", "Different encoders", "One row, ms", f"{ROWS:,} rows, ms"])
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "table.csv", index=False)
        for members, encoders in ((1, 1), (25, 5), (25, 25)):
            predictor = model(path, members, encoders)
            row(members, encoders, milliseconds(predictor, frame[:1], 301), milliseconds(predictor, frame, 1))


if __name__ == "__main__":
    main()

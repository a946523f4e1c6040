"""Reasons and ONNX for a default run: `python -m benchmarks.at_work FILE TARGET`. Needs `pip install onnx onnxruntime`.

The reasons are for 10,000 rows, through the command. Their error is the mean distance from the effects of a hundred
times as many orders, as a share of the mean effect. The other two times are for one row, on one thread.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import bp_pipelines
from benchmarks.timing import header, medians, row
from bp_pipelines.inference import reasons
from bp_pipelines.inference.predictor import Predictor

ROWS = 10_000


def _error_of_reasons(model: Predictor, rows: pd.DataFrame) -> float:
    def effects(steps: int) -> pd.DataFrame:
        reasons.STEPS = steps
        found = model.predict(rows, reasons=len(model.inputs.names))
        names, values = found.filter(like="reason_").to_numpy(), found.filter(like="effect_").to_numpy()
        return pd.DataFrame(map(dict, map(zip, names, values)))

    usual, many = (effects(steps) for steps in (reasons.STEPS, 100 * reasons.STEPS))
    return float((usual - many).abs().mean(axis=None) / many.abs().mean(axis=None))


def _milliseconds_for_a_row(model: Predictor, frame: pd.DataFrame) -> list[float]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model.onnx", options)
    feed = {
        each.name: np.array(frame[each.name].astype(str), object)
        if "string" in each.type
        else frame[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    seconds = medians({"bp": lambda: model.predict(frame), "onnx": lambda: session.run(None, feed)}, 500)
    return [1e3 * each for each in seconds.values()]


def main() -> None:
    path, target = Path(sys.argv[1]).absolute(), sys.argv[2]
    header(["Columns", f"Reasons for {ROWS:,} rows, s", "Their error", "`load_model`, ms", "ONNX Runtime, ms", "Ratio"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
        run, rows = bp_pipelines.train(data=path, target=target, quiet=True), pd.read_csv(path)
        rows.sample(ROWS, replace=True, random_state=0).to_csv("rows.csv", index=False)
        model, started = bp_pipelines.load_model(run), time.perf_counter()
        command = ["predict", "last", "rows.csv", "--reasons", "3", "-o", "out.csv"]
        subprocess.run([sys.executable, "-m", "bp_pipelines", *command], check=True)
        seconds = time.perf_counter() - started
        bp_pipelines.export(run, "model.onnx")
        ours, theirs = _milliseconds_for_a_row(model, rows[:1])
        error = _error_of_reasons(model, rows[:50])
    row(len(model.inputs.names), seconds, f"{error:.1%}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}")


if __name__ == "__main__":
    main()

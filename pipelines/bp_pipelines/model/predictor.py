"""A trained model, from raw rows to predictions. A logged MLflow model carries this file and all that it imports."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load

from bp.activations import output_value
from bp.arrays import HostArray
from bp.network import Network
from bp.prediction import classes, last_z, probabilities
from bp.weights import flatten
from bp_pipelines.errors import InputError
from bp_pipelines.model.cells import Conventions
from bp_pipelines.model.encoder import Encoder, TableInputs, find_column
from bp_pipelines.storage import parse_json

FILES = ("run.json", "encoder.json", "weights.safetensors")
_BLOCK = 4096


@dataclass(frozen=True)
class Predictor:
    encoder: Encoder
    network: Network
    weights: HostArray
    dtype: str

    @staticmethod
    def load(read: Callable[[str], bytes]) -> "Predictor":
        """`read` gives the content of each of FILES."""
        run = parse_json(read("run.json"), "run.json")
        network = Network(**run["network"] | {"widths": tuple(run["network"]["widths"])})
        encoder = Encoder.from_json(parse_json(read("encoder.json"), "encoder.json"))
        return Predictor(
            encoder, network, flatten(network, load(read("weights.safetensors"))), run["config"]["train"]["dtype"]
        )

    def predict(self, rows: Any) -> pd.DataFrame:
        """A `prediction` for each row, and for classes a `probability_<label>` for each.

        `rows` is a data frame of raw values, whose columns are matched by name, or for a model of arrays an array.
        """
        if isinstance(rows, np.ndarray) and rows.ndim > 2:
            rows = rows.reshape(len(rows), -1)
        frame, inputs = pd.DataFrame(rows), self.encoder.inputs
        if isinstance(inputs, TableInputs) and inputs.habits.positions:
            frame = self.named(frame, "the input")
        # A float32 stands for the decimal that prints it, which is what a file of the same rows holds.
        singles = [name for name, dtype in frame.dtypes.items() if str(dtype).lower() == "float32"]
        for kind in ("str", "float64[pyarrow]") if isinstance(inputs, TableInputs) else ():
            frame = frame.astype(dict.fromkeys(singles, kind))
        parsed = inputs.parse(frame.reset_index(drop=True), Conventions())
        for name, levels in inputs.unseen(parsed).items():
            warnings.warn(f"{name} has levels that training did not see, such as {levels.iloc[0]!r}", stacklevel=2)
        return self.predict_parsed(parsed, self.encoder.target.typed_labels()).set_axis(frame.index)

    def named(self, frame: pd.DataFrame, source: str) -> pd.DataFrame:
        """For a model whose file had no header: columns go by position, with the target or without."""
        inputs = self.encoder.inputs
        assert isinstance(inputs, TableInputs)
        names = inputs.habits.positions
        if not isinstance(frame.columns, pd.RangeIndex) and find_column(inputs.names[0], list(frame.columns)):
            return frame
        if frame.shape[1] == len(names) - 1:
            names = [name for name in names if name != self.encoder.target.name]
        if frame.shape[1] != len(names):
            raise InputError(f"{source} has {frame.shape[1]} columns, and the training file had {len(names)}")
        return frame.set_axis(names, axis=1)

    def predict_parsed(self, parsed: Any, labels: HostArray) -> pd.DataFrame:
        network, target = self.network, self.encoder.target
        blocks = (parsed[start : start + _BLOCK] for start in range(0, max(1, len(parsed)), _BLOCK))
        z = np.concatenate([last_z(network, self.weights, self.encoder.inputs.encode(b, self.dtype)) for b in blocks])
        if target.labels:
            chances = {
                f"probability_{label}": p for label, p in zip(target.labels, probabilities(network, z).T, strict=True)
            }
            return pd.DataFrame({"prediction": labels[classes(network, z)]} | chances)
        values = target.decode(output_value(np, network.output, z))
        names = [f"prediction_{number}" for number in range(z.shape[1])] if z.shape[1] > 1 else ["prediction"]
        return pd.DataFrame(values, columns=names)

"""A trained model, from raw rows to predictions. It is a weighted list of members, each a network with its encoder."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load

from bp import prediction
from bp.arrays import HostArray
from bp.network import Network
from bp.weights import flatten
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Conventions
from bp_pipelines.inference.encoder import ArrayInputs, Encoder, TableInputs, Target, find_column
from bp_pipelines.storage import Json

_BLOCK = 4096


@dataclass(frozen=True)
class Member:
    weight: float  # its share of the prediction; a model's shares add up to 1
    encoder: Encoder
    network: Network
    parameters: HostArray
    dtype: str

    def last_z(self, parsed: Any) -> HostArray:
        blocks = (parsed[start : start + _BLOCK] for start in range(0, max(1, len(parsed)), _BLOCK))
        encoded = (self.encoder.inputs.encode(block, self.dtype) for block in blocks)
        return np.concatenate([prediction.last_z(self.network, self.parameters, x) for x in encoded])

    def answer(self, z: HostArray) -> HostArray:
        """Class probabilities, or numbers in the target's own units."""
        target = self.encoder.target
        if target.labels:
            return prediction.probabilities(self.network, z)
        return target.decode(prediction.outputs(self.network, z))


@dataclass(frozen=True)
class Predictor:
    members: Sequence[Member]

    @staticmethod
    def load(document: Callable[[str], Json], read: Callable[[str], bytes]) -> "Predictor":
        """model.json lists the members and names their files. The two arguments fetch a JSON file and any other."""
        encoder = cache(lambda name: Encoder.from_json(document(name)))
        members = []
        for stored in document("model.json")["members"]:
            network = Network(**stored["network"] | {"widths": tuple(stored["network"]["widths"])})
            parameters = flatten(network, load(read(stored["weights_file"])))
            members.append(
                Member(stored["weight"], encoder(stored["encoder_file"]), network, parameters, stored["dtype"])
            )
        return Predictor(members)

    @property
    def target(self) -> Target:
        return self.members[0].encoder.target

    @cached_property
    def inputs(self) -> ArrayInputs | TableInputs:
        """Every column that any member uses. Members may encode a column differently, but they all read it alike."""
        first = self.members[0].encoder.inputs
        if isinstance(first, ArrayInputs):
            return first
        tables = [each.encoder.inputs for each in self.members if isinstance(each.encoder.inputs, TableInputs)]
        return replace(first, columns=list({c.name: c for table in tables for c in table.columns}.values()))

    def predict(self, rows: Any) -> pd.DataFrame:
        """A `prediction` for each row, and for classes a `probability_<label>` for each.

        `rows` is a data frame of raw values, whose columns are matched by name, or for a model of arrays an array.
        """
        if isinstance(rows, np.ndarray) and rows.ndim > 2:
            rows = rows.reshape(len(rows), -1)
        frame, inputs = pd.DataFrame(rows), self.inputs
        if isinstance(inputs, TableInputs) and inputs.habits.positions:
            frame = self.named(frame, "the input")
        # A float32 stands for the decimal that prints it, which is what a file of the same rows holds.
        singles = [name for name, dtype in frame.dtypes.items() if str(dtype).lower() == "float32"]
        for kind in ("str", "float64[pyarrow]") if isinstance(inputs, TableInputs) else ():
            frame = frame.astype(dict.fromkeys(singles, kind))
        parsed = inputs.parse(frame.reset_index(drop=True), Conventions())
        for name, levels in inputs.unseen(parsed).items():
            warnings.warn(f"{name} has levels that training did not see, such as {levels.iloc[0]!r}", stacklevel=2)
        return self.predict_parsed(parsed, self.target.typed_labels()).set_axis(frame.index)

    def named(self, frame: pd.DataFrame, source: str) -> pd.DataFrame:
        """For a model whose file had no header: columns go by position, with the target or without."""
        inputs = self.inputs
        assert isinstance(inputs, TableInputs)
        names = inputs.habits.positions
        if not isinstance(frame.columns, pd.RangeIndex) and find_column(inputs.names[0], list(frame.columns)):
            return frame
        if frame.shape[1] == len(names) - 1:
            names = [name for name in names if name != self.target.name]
        if frame.shape[1] != len(names):
            raise InputError(f"{source} has {frame.shape[1]} columns, and the training file had {len(names)}")
        return frame.set_axis(names, axis=1)

    def predict_parsed(self, parsed: Any, labels: HostArray) -> pd.DataFrame:
        mean: Any = 0.0
        for member in self.members:
            z = member.last_z(parsed)
            mean = mean + member.weight * member.answer(z)
        if not self.target.labels:
            names = [f"prediction_{number}" for number in range(z.shape[1])] if z.shape[1] > 1 else ["prediction"]
            return pd.DataFrame(mean, columns=names)
        # A lone member's z also tells apart classes whose probabilities were clipped to the same value.
        chosen = prediction.classes(member.network, z) if len(self.members) == 1 else mean.argmax(axis=1)
        chances = {f"probability_{label}": p for label, p in zip(self.target.labels, mean.T, strict=True)}
        return pd.DataFrame({"prediction": labels[chosen]} | chances)

"""A trained model, from raw rows to predictions. It is a weighted list of members, each a network with its encoder."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load

from bp.arrays import HostArray
from bp.formulas import Formula
from bp.network import Network
from bp.objectives import Objective
from bp.targets import Target
from bp.weights import by_member, flatten, sha256
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import find_columns
from bp_pipelines.inference.decision import Decision, Residuals, UnseenIds
from bp_pipelines.inference.encoder import ArrayInputs, Encoder, TableInputs
from bp_pipelines.inference.frames import as_pandas, values_of
from bp_pipelines.inference.meaning import loosely
from bp_pipelines.inference.members import Mean, Member
from bp_pipelines.inference.notices import Notices
from bp_pipelines.serial import from_json
from bp_pipelines.storage import Json

_BLOCK = 4096


def _tensors(content: bytes) -> list[dict[str, HostArray]]:
    with suppress(SafetensorError):
        return by_member(load(content))
    return []


def _checked_weights(network: Network, tensors: list[dict[str, HostArray]], number: int, member: Json) -> HostArray:
    with suppress(IndexError, ValueError):
        parameters = flatten(network, tensors[number]).astype(member["dtype"])
        if sha256(parameters) == member["sha256"]:
            return parameters
    raise InputError(
        f"the stored {member['weights_file']} is damaged: it does not have the hash that it was stored with"
    )


@dataclass(frozen=True)
class Predictor:
    members: Sequence[Member]
    decision: Decision = field(default_factory=Decision)
    residuals: Residuals = field(default_factory=Residuals)
    unseen_ids: UnseenIds | None = None

    def __repr__(self) -> str:
        positive, threshold = self.decision.positive, self.decision.threshold
        cut = "" if positive is None or threshold is None else f", {self.target.labels[positive]} from {threshold:.4g}"
        return (
            f"<Predictor of {self.target.name}{cut}; columns: {len(self.inputs.names)}, networks: {len(self.members)}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.members, self.decision, self.residuals, self.unseen_ids)  # without what it has cached

    @staticmethod
    def load(document: Callable[[str], Json], read: Callable[[str], bytes]) -> "Predictor":
        """model.json lists the members and names their files. The two arguments fetch a JSON file and any other."""
        encoder = cache(lambda name: from_json(Encoder, document(name)))
        tensors, members = cache(lambda name: _tensors(read(name))), []
        model = document("model.json")
        for number, stored in enumerate(model["members"]):
            network = Network.from_json(stored["network"])
            parameters = _checked_weights(network, tensors(stored["weights_file"]), number, stored)
            own = encoder(stored["encoder_file"])
            loss = Formula.from_json(stored["formula"]) if stored["formula"] else stored["loss"]
            objective = Objective.of(own.target, loss, stored["output"], network.outputs, stored["positive"])
            members.append(Member(stored["weight"], own, network, objective, parameters))
        unseen_ids = model["unseen_ids"] and from_json(UnseenIds, model["unseen_ids"])
        return Predictor(members, from_json(Decision, model["decision"]), Residuals(**model["residuals"]), unseen_ids)

    @property
    def objective(self) -> Objective:
        """That of the first member, which has the largest share."""
        return self.members[0].objective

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

    def predict(self, rows: Any, interval: float | None = None) -> pd.DataFrame:
        """A `prediction` for each row, and for classes a `probability_<label>` for each.

        `rows` is a data frame of raw values, from pandas, Polars or Arrow, whose columns are matched by name. For a
        model of arrays it may be an array.
        An `interval` such as 0.9 adds `lower` and `upper` to a regression.
        """
        if (frame := as_pandas(rows)) is None:
            is_images = isinstance(rows, np.ndarray) and rows.ndim > 2
            frame = pd.DataFrame(rows.reshape(len(rows), -1) if is_images else rows)
        header, source = None if isinstance(frame.columns, pd.RangeIndex) else frame.columns.tolist(), "the input"
        places, columns = self.places(header, frame.shape[1], source), [column for _, column in frame.items()]
        cells = {name: Cells(values_of(columns[at]), name, source, frame.index) for name, at in places.items()}
        parsed, notices = self.inputs.read(cells), self.new_notices()
        notices.look_at(parsed)
        for line in notices.lines(from_a_frame=True):
            warnings.warn(line, stacklevel=2)
        return self.predict_parsed(parsed, self._typed_labels, frame.index, interval)

    def with_threshold(self, threshold: float | None) -> "Predictor":
        """It then predicts its positive class from this probability, or with None whichever is likelier."""
        if len(self.target.labels) != 2:
            raise InputError("model.threshold is for a model of two classes")
        if self.decision.positive is None:
            raise InputError("this run is from an older bp and has no positive class: bp reproduce gives it one")
        return replace(self, decision=replace(self.decision, threshold=threshold))

    def with_members(self, members: Sequence[Member]) -> "Predictor":
        """Its intervals stay as wide as they are, even if these members scale the target differently."""
        factors = np.array(self.target.scale) / np.array(members[0].encoder.target.scale)
        unseen = self.unseen_ids and replace(self.unseen_ids, residuals=self.unseen_ids.residuals.scaled(factors))
        return replace(self, members=members, residuals=self.residuals.scaled(factors), unseen_ids=unseen)

    def interval(self, parsed: Any, predicted: HostArray, level: float) -> tuple[HostArray, HostArray]:
        """The lower and upper bounds of these rows' predictions. A row with an unseen id gets the wider ones."""
        if self.target.labels:
            raise InputError("an interval is for a regression, and this model predicts classes")
        self.residuals.check(level)
        size, centre, unseen = self.residuals.size(level), self.target.encode(predicted), self.unseen_ids
        if unseen and unseen.residuals.levels and isinstance(self.inputs, TableInputs):
            wider = np.maximum(size, unseen.residuals.size(level))
            size = np.where(unseen.among(parsed, self.inputs)[:, None], wider, size)
        return self.target.decode(centre - size), self.target.decode(centre + size)

    def new_notices(self) -> Notices:
        return Notices(self.inputs.columns if isinstance(self.inputs, TableInputs) else [])

    def places(self, header: list[Any] | None, width: int, source: str) -> dict[str, int]:
        """Where each of the model's columns is in a table. They go by name, unless training had no names."""
        inputs, names = self.inputs, self.inputs.names
        is_named = header is not None and loosely(names[0]) in map(loosely, header)
        if isinstance(inputs, ArrayInputs) and not is_named:
            if width != inputs.width:
                raise InputError(f"{source} has {width} columns, and the model takes {inputs.width}")
            header = names
        elif isinstance(inputs, TableInputs) and inputs.positions and not is_named:
            absent = [*self.target.names, inputs.weight][: max(0, len(inputs.positions) - width)]
            header = [name for name in inputs.positions if name not in absent]
            if width != len(header):
                raise InputError(f"{source} has {width} columns, and the training file had {len(inputs.positions)}")
        twins = inputs.twins if isinstance(inputs, TableInputs) else ()
        return find_columns(names, range(width) if header is None else header, source, twins)

    @cached_property
    def _mean(self) -> Mean:
        return Mean(self.members)

    @cached_property
    def _typed_labels(self) -> Any:
        """As integers, floats or booleans, if that is what they all spell."""
        labels = self.target.labels
        for kind in (int, float, "True".__eq__):
            with suppress(ValueError):
                if list(map(str, values := [kind(label) for label in labels])) == labels and "nan" not in labels:
                    return pd.Series(np.array(values)).array
        return pd.Series(np.array(labels, object)).array

    @cached_property
    def _output_names(self) -> pd.Index:
        return pd.Index(self._for_each_output("prediction") + [f"probability_{label}" for label in self.target.labels])

    def _for_each_output(self, word: str) -> list[str]:
        outputs = len(self.target.scale)
        return [f"{word}_{name}" for name in self.target.several or range(outputs)] if outputs > 1 else [word]

    def answers(self, parsed: Any) -> tuple[HostArray, HostArray]:
        """Each row's class probabilities and its class number, or for a regression its numbers twice."""
        blocks = [self._mean(parsed[start : start + _BLOCK]) for start in range(0, len(parsed) or 1, _BLOCK)]
        mean, chosen = map(np.concatenate, zip(*blocks, strict=True))
        return mean, self.decision.classes(mean, chosen)

    def predict_parsed(
        self, parsed: Any, labels: Any, index: Any = None, interval: float | None = None
    ) -> pd.DataFrame:
        mean, chosen = self.answers(parsed)
        columns = [labels.take(chosen), *mean.T] if self.target.labels else list(mean.T)
        frame = pd.DataFrame(dict(enumerate(columns)), index, copy=False)
        frame.columns = self._output_names.copy()
        if interval is not None:
            for word, bounds in zip(("lower", "upper"), self.interval(parsed, mean, interval), strict=True):
                frame[self._for_each_output(word)] = bounds
        return frame

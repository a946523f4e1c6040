"""A trained model, from raw rows to predictions. It is a weighted list of members, each a network with its encoder."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp.objectives import Objective
from bp.tables import Densifier, as_compact
from bp.targets import Target
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import find_columns
from bp_pipelines.inference.decision import Decision, Residuals, UnseenIds
from bp_pipelines.inference.encoder import ArrayInputs, TableInputs
from bp_pipelines.inference.frames import as_pandas, values_of
from bp_pipelines.inference.meaning import loosely
from bp_pipelines.inference.members import Mean, Member
from bp_pipelines.inference.noise import Noise
from bp_pipelines.inference.notices import Notices
from bp_pipelines.inference.reasons import effects
from bp_pipelines.inference.stored_members import load_members
from bp_pipelines.inference.typical import typical_row
from bp_pipelines.serial import from_json
from bp_pipelines.storage import Json


@dataclass(frozen=True)
class Predictor:
    members: Sequence[Member]
    decision: Decision = field(default_factory=Decision)
    residuals: Residuals = field(default_factory=Residuals)
    unseen_ids: UnseenIds | None = None
    noise: Noise | None = None
    exported: Member | None = (
        None  # for an ensemble, one of its sweep's winner, since those are the weights that are exported
    )

    def __repr__(self) -> str:
        positive, threshold = self.decision.positive, self.decision.threshold
        cut = "" if positive is None or threshold is None else f", {self.target.labels[positive]} from {threshold:.4g}"
        return (
            f"<Predictor of {self.target.name}{cut}; columns: {len(self.inputs.names)}, networks: {len(self.members)}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, tuple(getattr(self, each.name) for each in fields(self))  # without what it has cached

    @staticmethod
    def load(document: Callable[[str], Json], read: Callable[[str], bytes]) -> "Predictor":
        """model.json lists the members and names their files. The two arguments fetch a JSON file and any other."""
        model = document("model.json")
        noise = model["noise"] and Noise(
            **model["noise"] | {"members": load_members(model["noise"]["members"], document, read)}
        )
        return Predictor(
            load_members(model["members"], document, read),
            from_json(Decision, model["decision"]),
            Residuals(**model["residuals"]),
            model["unseen_ids"] and from_json(UnseenIds, model["unseen_ids"]),
            noise,
        )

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
        columns = {c.name: c for table in tables for c in table.columns}
        for each in self.noise.members if self.noise else ():
            columns |= {c.name: c for c in getattr(each.encoder.inputs, "columns", ()) if c.name not in columns}
        return replace(first, columns=list(columns.values()))

    def _parsed(self, rows: Any, inputs: ArrayInputs | TableInputs) -> tuple[Any, pd.Index]:
        if (frame := as_pandas(rows)) is None:
            is_images = isinstance(rows, np.ndarray) and rows.ndim > 2
            frame = pd.DataFrame(rows.reshape(len(rows), -1) if is_images else rows)
        header, source = None if isinstance(frame.columns, pd.RangeIndex) else frame.columns.tolist(), "the input"
        places, columns = self.places(header, frame.shape[1], source, inputs), [column for _, column in frame.items()]
        cells = {name: Cells(values_of(columns[at]), name, source, frame.index) for name, at in places.items()}
        return inputs.read(cells), frame.index

    def predict(self, rows: Any, interval: float | None = None, reasons: int | None = None) -> pd.DataFrame:
        """A `prediction` for each row, and for classes a `probability_<label>` for each.

        `rows` is a data frame of raw values, from pandas, Polars or Arrow, whose columns are matched by name. For a
        model of arrays it may be an array. An `interval` such as 0.9 adds `lower` and `upper` to a regression, and
        `reasons` adds so many of the columns that had the largest effects.
        """
        (parsed, index), notices = self._parsed(rows, self.inputs), self.new_notices()
        notices.look_at(parsed)
        for line in notices.lines(from_a_frame=True):
            warnings.warn(line, stacklevel=2)
        return self.predict_parsed(parsed, self._typed_labels, index, interval, reasons)

    def encode(self, rows: Any) -> HostArray:
        """The inputs that the weights from `bp export` take, as a matrix."""
        member = self.exported or self.members[0]
        inputs = member.encoder.inputs
        table = as_compact(inputs.encode(self._parsed(rows, inputs)[0], member.dtype))
        return Densifier(table.expansion, member.dtype)(table)

    def typical_row(self) -> pd.DataFrame:
        """The one that a row's reasons set it beside."""
        return typical_row(self.inputs)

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

    def check_interval(self, level: float) -> None:
        if self.target.labels:
            raise InputError("an interval is for a regression, and this model predicts classes")
        self.residuals.check(level)

    def interval(self, parsed: Any, predicted: HostArray, level: float) -> tuple[HostArray, HostArray]:
        """The lower and upper bounds of these rows' predictions. A row with an unseen id gets the wider ones."""
        self.check_interval(level)
        size, centre, unseen = self.residuals.size(level), self.target.encode(predicted), self.unseen_ids
        size = size * self.noise.factors(parsed, predicted) if self.noise else size
        if unseen and unseen.residuals.levels and isinstance(self.inputs, TableInputs):
            wider = np.maximum(size, unseen.residuals.size(level))
            size = np.where(unseen.among(parsed, self.inputs)[:, None], wider, size)
        floors = self.residuals.floors
        lower, upper = (np.maximum(self.target.decode(each), floors) for each in (centre - size, centre + size))
        return np.where(predicted < (self.residuals.often_zero_below or -np.inf), 0.0, lower), upper

    def new_notices(self) -> Notices:
        return Notices(self.inputs.columns if isinstance(self.inputs, TableInputs) else [])

    def places(
        self, header: list[Any] | None, width: int, source: str, inputs: ArrayInputs | TableInputs | None = None
    ) -> dict[str, int]:
        """Where each of the model's columns is in a table. They go by name, unless training had no names."""
        names = (inputs := inputs or self.inputs).names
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
    def mean(self) -> Mean:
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
        probabilities = [f"probability_{label}" for label in self.target.labels]
        return pd.Index([*self._for_each_output("prediction"), *probabilities, *self.objective.further_outputs])

    def _for_each_output(self, word: str) -> list[str]:
        outputs = len(self.target.scale)
        return [f"{word}_{name}" for name in self.target.several or range(outputs)] if outputs > 1 else [word]

    def answers(self, parsed: Any) -> tuple[HostArray, HostArray]:
        """Each row's class probabilities and its class number, or for a regression its answers and its prediction."""
        mean, chosen = self.mean(parsed)
        return mean, self.decision.classes(mean, chosen)

    @cached_property
    def _typical(self) -> Any:
        return self._parsed(self.typical_row(), self.inputs)[0]

    def _reasons(self, parsed: Any, chosen: HostArray, count: int) -> Iterator[tuple[str, Any]]:
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"reasons is how many columns to name, such as 3, and not {count}")
        if len(self.target.scale) > 1:
            raise InputError("reasons are for one target, and this model predicts several")
        classes, names = chosen if self.target.labels else None, self.inputs.names
        if len(self.target.labels) == 2:
            classes = np.full(len(chosen), 1 if self.decision.positive is None else self.decision.positive)
        found = effects(self.mean, names, parsed, self._typical, classes)
        for number, places in enumerate(np.argsort(-np.abs(found), axis=1, kind="stable").T[:count], 1):
            yield f"reason_{number}", pd.array(np.array(names, object)[places], "str")
            yield f"effect_{number}", found[np.arange(len(found)), places]

    def predict_parsed(
        self, parsed: Any, labels: Any, index: Any = None, interval: float | None = None, reasons: int | None = None
    ) -> pd.DataFrame:
        mean, chosen = self.answers(parsed)
        columns = [labels.take(chosen), *mean.T] if self.target.labels else list(chosen.T)
        columns += [mean[:, place] for place in self.objective.further_outputs.values()]
        more: list[tuple[str, Any]] = []
        if interval is not None:
            for word, bounds in zip(("lower", "upper"), self.interval(parsed, chosen, interval), strict=True):
                more += zip(self._for_each_output(word), bounds.T, strict=True)
        more += [] if reasons is None else self._reasons(parsed, chosen, reasons)
        frame = pd.DataFrame(dict(enumerate([*columns, *(values for _, values in more)])), index, copy=False)
        frame.columns = (
            pd.Index([*self._output_names, *(name for name, _ in more)]) if more else self._output_names.copy()
        )
        return frame

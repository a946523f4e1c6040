"""A graph's outputs, as in inference/predictor.py."""

import json

import numpy as np

from bp.engines.tracing import Symbol
from bp_pipelines.errors import InputError
from bp_pipelines.exporting.onnx.columns import Columns
from bp_pipelines.exporting.onnx.graph import PREFIX, REAL, TEXT, WHOLE, Graph
from bp_pipelines.exporting.onnx.networks import decoded, mean_of
from bp_pipelines.inference.encoder import TableInputs
from bp_pipelines.inference.features import Column
from bp_pipelines.inference.predictor import Predictor

_MOST_BYTES = 2_000_000_000  # that one protocol buffer can hold


class _Writer:
    def __init__(self, model: Predictor) -> None:
        self._model, self.graph = model, Graph()
        self._columns, inputs = Columns(self.graph, model.inputs), model.inputs
        self._by_name = {each.name: each for each in inputs.columns} if isinstance(inputs, TableInputs) else {}

    def _output(self, name: str, value: Symbol, width: int | None = None) -> None:
        """It is shaped (rows, width). One number for each row comes out as (rows)."""
        if clashing := [each for each in self._by_name if each == name or each.startswith(PREFIX)]:
            raise InputError(
                f"the column {clashing[0]} has a name that the ONNX graph needs itself: rename it, and train again"
            )
        if width == 1:
            self.graph.output(name, self.graph.take(value, 0, axis=1))
        else:
            self.graph.output(name, value, *([width] if width else []))

    def classes(self) -> None:
        graph, decision, labels = self.graph, self._model.decision, self._model.target.labels
        probabilities = mean_of(graph, self._columns, self._model.mean)
        chosen = graph.node("ArgMax", probabilities, gives=WHOLE, axis=1, keepdims=0)
        if decision.positive is not None and decision.threshold is not None:
            is_called = graph.take(probabilities, decision.positive, axis=1) >= decision.threshold
            chosen = graph.where(is_called, graph.of(decision.positive, WHOLE), 1 - decision.positive)
        self._output("prediction", graph.take(graph.of(labels, TEXT), chosen))
        self._output("probabilities", probabilities, len(labels))

    def numbers(self, interval: float | None) -> None:
        graph, model, objective = self.graph, self._model, self._model.objective
        answers, targets = mean_of(graph, self._columns, model.mean), len(model.target.scale)
        if exposure := model.inputs.exposure:
            answers = answers * graph.with_axis(self._columns.number(self._by_name[exposure]), 1)
        predicted = graph.take(answers, objective.predictions(np.arange(objective.units)[None])[0], axis=1)
        self._output("prediction", predicted, targets)
        for name, place in objective.further_outputs.items():
            self._output(name, graph.take(answers, place, axis=1))
        if interval is not None:
            target, size = model.target, self._size(predicted, interval)
            plain = predicted if target.log_shift is None else graph.log(predicted + target.log_shift)
            centre = (plain - graph.of(target.offset)) / graph.of(target.scale)
            floors, zero_below = graph.of(model.residuals.floors), graph.of(model.residuals.often_zero_below or -np.inf)
            lower, upper = (
                graph.node("Max", decoded(graph, target, each), floors) for each in (centre - size, centre + size)
            )
            self._output("lower", graph.where(predicted < zero_below, 0.0, lower), targets)
            self._output("upper", upper, targets)

    def _size(self, predicted: Symbol, level: float) -> Symbol:
        graph, model = self.graph, self._model
        size = graph.of(model.residuals.size(level))
        if noise := model.noise:
            logarithm = graph.log(graph.maximum(predicted / noise.floor, 1.0)) * noise.power
            if noise.members:
                logarithm = logarithm + graph.clip(mean_of(graph, self._columns, noise.mean), *noise.limits)
            size = size * graph.exp(logarithm)
        if not (unseen := model.unseen_ids) or not unseen.residuals.levels or not self._by_name:
            return size
        wider, column = (
            graph.node("Max", size, graph.of(unseen.residuals.size(level))),
            self._by_name.get(unseen.column),
        )
        return graph.where(self._is_known(column, unseen.known), size, wider) if column else wider

    def _is_known(self, column: Column, numbers: list[float]) -> Symbol:
        graph = self.graph
        if column.category:
            codes = graph.with_axis(self._columns.code(column), 1)
            return graph.take(graph.of([*map(bool, column.category.levels), False], bool), codes)
        matches = graph.equal(graph.with_axis(self._columns.number(column), 1), graph.of([*numbers, np.nan])).astype(
            REAL
        )
        return graph.total(matches, 1, keepdims=True) > 0.0


def onnx_file(model: Predictor, interval: float | None, run_id: str) -> bytes:
    writer, target = _Writer(model), model.target
    if interval is not None:
        model.check_interval(interval)
    if target.labels:
        writer.classes()
    else:
        writer.numbers(interval)
    facts = {"run_id": run_id, "targets": json.dumps(target.names), "labels": json.dumps(target.labels)}
    written = writer.graph.model(facts | ({} if interval is None else {"interval": repr(interval)}))
    if (size := sum(len(each.raw_data) for each in written.graph.initializer)) > _MOST_BYTES:
        raise InputError(f"this model takes {size / 1e9:.1f} GB, and an ONNX file holds 2: export its winner alone")
    return bytes(written.SerializeToString())

"""From cells to the mean of some members' answers, as in bp/prediction.py and inference/members.py."""

import functools
import operator
from dataclasses import replace

import numpy as np

from bp import norms
from bp.activations import OUTPUTS
from bp.arrays import HostArray
from bp.engines.interface import dense_layers
from bp.engines.tracing import Symbol
from bp.extended import Extended
from bp.formulas import activation_of
from bp.losses import SMALLEST_PROBABILITY
from bp.objectives import Objective
from bp.prediction import Forward
from bp.tables import Expansion
from bp.targets import LARGEST_EXPONENT, Target
from bp_pipelines.exporting.onnx.columns import Columns, Encoded
from bp_pipelines.exporting.onnx.graph import REAL, WHOLE, Graph
from bp_pipelines.inference.encoder import TableInputs
from bp_pipelines.inference.members import Alike, Mean

_GATHERED = 16  # rows of the table that are held for each input row at once


def _product(graph: Graph, forward: Forward, expansion: Expansion, cells: Encoded, dtype: str) -> Symbol:
    """Shaped (rows, width). The cells are first rounded to the network's dtype, as they were in training."""
    plain, positions = (
        None if each is None else each.astype(dtype).astype(REAL) for each in (cells.plain, cells.positions)
    )
    terms = [graph.node("MatMul", plain, graph.of(forward.of_plain_cells))] if plain is not None else []
    numbers, table = len(expansion.ramps), graph.of(forward.table)

    def some(cells: Symbol, start: int, count: int) -> Symbol:
        return graph.between(cells, start, start + _GATHERED, 1) if count > _GATHERED else cells

    def add_looked_up(places: Symbol, starts: HostArray, shares: Symbol | None) -> None:
        places = graph.node("Add", places, graph.of(starts, WHOLE))
        for start in range(0, len(starts), _GATHERED):
            rows = graph.take(table, some(places, start, len(starts)))
            if shares is not None:
                own = graph.with_axis(some(shares, start, len(starts)), 1)
                rows = graph.node("MatMul", own, rows)
            terms.append(graph.total(rows, 1))

    if positions is not None:
        bins, along = positions.astype(WHOLE), positions - graph.floor(positions)
        starts = np.concatenate([forward.starts[:numbers], forward.starts[:numbers] + 1])
        add_looked_up(graph.joined([bins, bins]), starts, graph.joined([1.0 - along, along]))
    if cells.codes:
        add_looked_up(graph.side_by_side(cells.codes), forward.starts[numbers:], None)
    ends = np.cumsum([0, *map(len, expansion.bags)])
    for code, start, stop in zip(cells.words, ends, ends[1:], strict=False):
        rows = np.vstack([forward.of_words[start:stop], np.zeros_like(forward.of_words[:1])])
        terms.append(graph.take(graph.of(rows, rows.dtype), code).astype(REAL))
    return functools.reduce(operator.add, terms, graph.of(forward.constant))


def _finish(graph: Graph, layer: Extended, product: Symbol, vectors: list[HostArray]) -> Symbol:
    b, *of_the_norm = map(graph.of, vectors)
    z = product + b
    if layer.norm:
        gain, *shift = of_the_norm
        normalised, _ = norms.normalise(
            graph, layer.norm, lambda each: graph.node("ReduceMean", each, axes=[-1]), z, gain
        )
        z = sum(shift, gain * normalised)
    return activation_of(layer.activation).value(graph, z) if layer.activation else z


def _last_z(graph: Graph, columns: Columns, group: Alike) -> Symbol:
    """Shaped (networks, rows, units)."""
    inputs = group.encoder.inputs
    expansion = (replace(inputs, fewest_looked_up=1) if isinstance(inputs, TableInputs) else inputs).expansion
    forward = Forward(network := group.forward.network, group.parameters, expansion)
    product, each_width = (
        _product(graph, forward, expansion, columns.encoded(inputs), group.dtype),
        forward.width // forward.count,
    )
    products = graph.node("Transpose", graph.reshape(product, 0, forward.count, each_width), perm=[1, 0, 2])
    first, *later = dense_layers(network, "ONNX")
    x = _finish(graph, first, graph.between(products, 0, first.units, 2), forward.vectors)
    for layer, (w, *vectors) in zip(later, forward.later, strict=True):
        output = _finish(graph, layer, graph.node("MatMul", x, graph.of(w.swapaxes(1, 2))), vectors)
        x = output + x if layer.is_residual else output
    return x + graph.between(products, first.units, each_width, 2) if network.has_linear_path else x


def decoded(graph: Graph, target: Target, encoded: Symbol) -> Symbol:
    values = encoded * graph.of(target.scale) + graph.of(target.offset)
    if target.log_shift is None:
        return values
    return graph.exp(graph.node("Min", values, graph.of(LARGEST_EXPONENT))) - target.log_shift


def _answers(graph: Graph, objective: Objective, z: Symbol) -> Symbol:
    if objective.quantiles:
        z = graph.node("TopK", z, graph.of([objective.units], WHOLE), axis=-1, largest=0)
    if objective.loss.takes_signs:
        likeliest = graph.node("ArgMax", z, gives=WHOLE, axis=2) if objective.units > 1 else (z > 0.0).astype(WHOLE)
        return graph.equal(likeliest, graph.of(range(max(2, objective.units)), WHOLE)).astype(REAL)  # type: ignore[no-any-return]
    if objective.output == "softmax":
        outputs = graph.node("Softmax", z, axis=-1)
    elif objective.output == "exp":
        outputs = graph.exp(graph.node("Min", z, graph.of(LARGEST_EXPONENT)))
    else:
        outputs = OUTPUTS[objective.output].value(graph, z)
    if not objective.target.labels:
        values = decoded(graph, objective.target, outputs)
        return graph.maximum(values, 0.0) if objective.never_negative else values
    if objective.output == "softmax":
        return outputs
    a = graph.clip(outputs, SMALLEST_PROBABILITY, 1)
    return graph.joined([1.0 - a, a], 2) if objective.units == 1 else a / graph.total(a, 2, keepdims=True)


def mean_of(graph: Graph, columns: Columns, mean: Mean) -> Symbol:
    """Shaped (rows, answers), for one unit of any exposure."""
    each_group = [
        graph.total(_answers(graph, group.objective, _last_z(graph, columns, group)) * graph.of(group.weights), 0)
        for group in mean.groups
    ]
    return functools.reduce(operator.add, each_group)

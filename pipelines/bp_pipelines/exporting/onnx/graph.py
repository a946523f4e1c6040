"""Writing ONNX nodes. A graph is also an `xp`, so activations, norms and formulas are traced from their one source."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bp.engines.tracing import Symbol, Tracer
from bp.version import __version__

_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8  # that came with those, so that older runtimes open it
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "less": "Less",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
    "where": "Where",
    "abs": "Abs",
    "sqrt": "Sqrt",
    "floor": "Floor",
    "rint": "Round",
}
PREFIX = "bp/"  # of every name but the inputs' and the outputs'
REAL, WHOLE, TEXT = np.dtype(np.float64), np.dtype(np.int64), np.dtype(object)


def _type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph(Tracer):
    def __init__(self) -> None:
        self._nodes, self._inputs, self._outputs = list[Any](), list[Any](), list[Any]()
        self._constants: dict[tuple[Any, ...], Any] = {}
        self._known: dict[str, Symbol] = {}  # so that members which share a step work it out once
        self._names = (f"{PREFIX}{number}" for number in itertools.count())

    def input(self, name: str, dtype: Any, *more_axes: int) -> Symbol:
        self._inputs.append(helper.make_tensor_value_info(name, _type(dtype), ["rows", *more_axes]))
        return Symbol(self, dtype, name)

    def output(self, name: str, value: Symbol, *more_axes: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value.code], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _type(value.dtype), ["rows", *more_axes]))

    def of(self, values: Any, dtype: Any = REAL) -> Symbol:
        """A constant. Numbers that float32 holds exactly are stored in it."""
        array = np.asarray(values, dtype)
        with np.errstate(over="ignore"):
            if array.dtype == REAL and array.size > 64 and (array == array.astype(np.float32)).all():
                return self.of(array, np.float32).astype(REAL)
        key = array.dtype.str, array.shape, repr(array.tolist()) if array.dtype == TEXT else array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, next(self._names))
        return Symbol(self, array.dtype, self._constants[key].name)

    def node(self, operator: str, *inputs: Symbol, gives: Any = None, **attributes: Any) -> Symbol:
        """It `gives` the type of its first input, unless that says otherwise."""
        codes = [each.code for each in inputs]
        if (key := repr([operator, codes, attributes])) not in self._known:
            self._known[key] = result = Symbol(self, gives or inputs[0].dtype, next(self._names))
            domain = "ai.onnx.ml" if operator == "LabelEncoder" else None
            outputs = [result.code, *([next(self._names)] if operator == "TopK" else [])]
            self._nodes.append(helper.make_node(operator, codes, outputs, domain=domain, **attributes))
        return self._known[key]

    def take(self, table: Symbol, places: Any, axis: int = 0) -> Symbol:
        return self.node("Gather", table, places if isinstance(places, Symbol) else self.of(places, WHOLE), axis=axis)

    def reshape(self, value: Symbol, *shape: int) -> Symbol:
        """A 0 keeps that axis."""
        return self.node("Reshape", value, self.of(shape, WHOLE))

    def with_axis(self, value: Symbol, axis: int) -> Symbol:
        return self.node("Unsqueeze", value, self.of([axis], WHOLE))

    def between(self, value: Symbol, start: int, stop: int, axis: int) -> Symbol:
        return self.node("Slice", value, *(self.of([each], WHOLE) for each in (start, stop, axis)))

    def joined(self, values: list[Symbol], axis: int = 1) -> Symbol:
        return self.node("Concat", *values, axis=axis) if len(values) > 1 else values[0]

    def side_by_side(self, columns: list[Symbol]) -> Symbol:
        """Each is shaped (rows). This takes three nodes, however many they are."""
        return self.node("Transpose", self.reshape(self.joined(columns, 0), len(columns), -1), perm=[1, 0])

    def total(self, value: Symbol, axis: int, keepdims: bool = False) -> Symbol:
        return self.node("ReduceSum", value, self.of([axis], WHOLE), keepdims=int(keepdims))

    def clip(self, value: Symbol, low: float, high: float) -> Symbol:
        return self.node("Min", self.node("Max", value, self.of(low)), self.of(high))

    def looked_up(self, text: Symbol, numbers: Mapping[str, int], otherwise: int) -> Symbol:
        pairs: Any = {"keys_strings": list(numbers), "values_int64s": list(numbers.values())}
        return self.node("LabelEncoder", text, gives=WHOLE, default_int64=otherwise, **pairs)

    def model(self, facts: Mapping[str, str]) -> onnx.ModelProto:
        """Without the nodes that no output needs, such as those of a formula's derivative."""
        needed, nodes = {each.name for each in self._outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [each for each in self._constants.values() if each.name in needed]
        graph = helper.make_graph(nodes[::-1], "bp", self._inputs, self._outputs, constants)
        domains = {"", *(node.domain for node in nodes)}
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items() if domain in domains]
        made_by: Any = {"producer_name": "bp", "producer_version": __version__, "ir_version": _IR_VERSION}
        helper.set_model_props(model := helper.make_model(graph, opset_imports=opsets, **made_by), dict(facts))
        return model

    # The rest is what a tracer must have.

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Any:
        return self.of(value, dtype).code

    def convert(self, value: Symbol, dtype: np.dtype[Any]) -> Any:
        return self.node("Cast", value, gives=dtype, to=_type(dtype)).code

    def emit(self, name: str, dtype: np.dtype[Any], operands: list[Symbol]) -> Any:
        if name == "fma":
            return self.node("Add", self.node("Mul", *operands[:2]), operands[2]).code
        return self.node(_OPERATORS[name], *operands, gives=dtype).code

    def maximum(self, x: Symbol, floor: float) -> Symbol:
        return self.node("Max", x, self.of(floor))

    def exp(self, x: Symbol) -> Symbol:
        return self.node("Exp", x)

    def log(self, x: Symbol) -> Symbol:
        return self.node("Log", x)

    def tanh(self, x: Symbol) -> Symbol:
        return self.node("Tanh", x)

    def power_of_two(self, exponent: Symbol, dtype: np.dtype[Any]) -> Any:
        raise NotImplementedError("only bp's own exp needs it")

    def frexp(self, x: Symbol) -> tuple[Symbol, Symbol]:
        raise NotImplementedError("only bp's own log needs it")

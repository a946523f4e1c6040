"""Turns a formula (see bp/arrays.py) into code, by running it on symbols that record what is done to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_COMPARISONS = ("less", "greater", "greater_equal")


def _operator(name: str, *, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return self.tracer.call(name, other, self) if reflected else self.tracer.call(name, self, other)

    return method


class Symbol:
    __array_ufunc__ = None

    def __init__(self, tracer: "Tracer", dtype: Any, code: Any) -> None:
        self.tracer, self.dtype, self.code = tracer, np.dtype(dtype), code

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__, __ge__ = map(_operator, _COMPARISONS)
    __xor__, __rshift__ = _operator("bitwise_xor"), _operator("right_shift")

    def __neg__(self) -> "Symbol":
        return self.tracer.call("negative", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its operands: use xp.where")

    def astype(self, dtype: Any) -> "Symbol":
        return Symbol(self.tracer, dtype, self.tracer.convert(self, np.dtype(dtype)))


class Tracer(ABC):
    """The `xp` of a traced formula. Operands must have one type, which plain numbers take on: nothing is promoted."""

    @abstractmethod
    def constant(self, value: Any, dtype: np.dtype[Any]) -> Any: ...

    @abstractmethod
    def convert(self, value: Symbol, dtype: np.dtype[Any]) -> Any: ...

    @abstractmethod
    def emit(self, name: str, dtype: np.dtype[Any], operands: list[Symbol]) -> Any:
        """The code for NumPy's function of this name."""

    def call(self, name: str, *operands: Any) -> Symbol:
        (dtype,) = {each.dtype for each in operands if isinstance(each, Symbol) and each.dtype != bool}
        symbols = [
            each if isinstance(each, Symbol) else Symbol(self, dtype, self.constant(each, dtype)) for each in operands
        ]
        result = np.dtype(bool) if name in _COMPARISONS else dtype
        return Symbol(self, result, self.emit(name, result, symbols))

    def maximum(self, x: Symbol, floor: float) -> Symbol:
        return self.call("where", x < floor, floor, x)  # which keeps a NaN, as NumPy does

    def sign(self, x: Symbol) -> Symbol:
        """For x >= 0, which is all that ReLU needs."""
        return (x > 0.0).astype(x.dtype)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, name)

"""Turns a formula (see bp/arrays.py) into code, by running it on symbols that record what is done to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bp import exact

_COMPARISONS = ("less", "greater", "greater_equal", "equal")


def _operator(name: str, *, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return self.tracer.call(name, other, self) if reflected else self.tracer.call(name, self, other)

    return method


class Symbol:
    __array_ufunc__ = None
    shape = ()

    def __init__(self, tracer: "Tracer", dtype: Any, code: Any, factors: Sequence["Symbol"] = ()) -> None:
        """It has `factors` if it is the product of two real numbers."""
        self.tracer, self.dtype, self.code, self.factors = tracer, np.dtype(dtype), code, factors

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__, __ge__ = map(_operator, _COMPARISONS[:3])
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
        """The code for NumPy's function of this name, or for `fma`."""

    @abstractmethod
    def power_of_two(self, exponent: Symbol, dtype: np.dtype[Any]) -> Any: ...

    @abstractmethod
    def frexp(self, x: Symbol) -> tuple[Symbol, Symbol]: ...

    def call(self, name: str, *operands: Any) -> Symbol:
        (dtype,) = {each.dtype for each in operands if isinstance(each, Symbol) and each.dtype != bool}
        symbols = [
            each if isinstance(each, Symbol) else Symbol(self, dtype, self.constant(each, dtype)) for each in operands
        ]
        if name in ("add", "subtract") and any(each.factors for each in symbols):
            return self._fused(name == "subtract", *symbols)
        result = np.dtype(bool) if name in _COMPARISONS else dtype
        factors = symbols if name == "multiply" and dtype.kind == "f" else ()
        return Symbol(self, result, self.emit(name, result, symbols), factors)

    def _fused(self, subtract: bool, left: Symbol, right: Symbol) -> Symbol:
        """a * b ± c with one rounding. The formula's text decides where, and no compiler, so every processor agrees."""
        if right.factors:
            first, second = right.factors
            return self.call("fma", -first if subtract else first, second, left)
        return self.call("fma", *left.factors, -right if subtract else right)

    def exp(self, x: Symbol) -> Any:
        return exact.exp(self, x)

    def log(self, x: Symbol) -> Any:
        return exact.log(self, x)

    def tanh(self, x: Symbol) -> Any:
        return exact.tanh(self, x)

    def ones_like(self, x: Symbol) -> Symbol:
        return self.full_like(x, 1.0)

    def full_like(self, x: Symbol, value: float, shape: tuple[()] = ()) -> Symbol:
        return Symbol(self, x.dtype, self.constant(value, x.dtype))

    def broadcast_to(self, x: Symbol, shape: tuple[()]) -> Symbol:
        return x

    def ldexp(self, x: Symbol, exponent: Symbol) -> Symbol:
        return x * Symbol(self, x.dtype, self.power_of_two(exponent, x.dtype))

    def maximum(self, x: Symbol, floor: float) -> Symbol:
        return self.call("where", x < floor, floor, x)  # which keeps a NaN, as NumPy does

    def sign(self, x: Symbol) -> Symbol:
        """For x >= 0, which is all that ReLU needs."""
        return (x > 0.0).astype(x.dtype)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, name)

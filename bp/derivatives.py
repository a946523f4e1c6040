"""Builds a formula's steps, each together with its derivative.

Derivatives are carried forward from the variable. So that of `where` chooses between those of its branches, and
whatever the other branch holds, even NaN, plays no part.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bp import exact
from bp.formulas import OPERATIONS

_MOST_FACTORS = 64  # a whole power up to this is multiplied out, and so also takes negative numbers


class Graph:
    def __init__(self) -> None:
        self.steps: dict[str, Term] = {}  # a step that is met again is not added again

    def _step(self, text: str, number: float | None = None) -> "Term":
        return self.steps.setdefault(text, Term(self, len(self.steps), number))

    def variable(self, name: str) -> "Term":
        return self._step(name)

    def term(self, value: "Term | float") -> "Term":
        return value if isinstance(value, Term) else self._step(f"number {float(value)!r}", float(value))

    def apply(self, operation: str, *operands: "Term | float") -> "Term":
        """An operation on plain numbers is done at once."""
        terms = list(map(self.term, operands))
        if any(each.number is None for each in terms):
            return self._step(" ".join([operation, *(str(each.place) for each in terms)]))
        with np.errstate(all="ignore"):
            return self.term(OPERATIONS[operation](exact.PORTABLE, *(np.array([each.number]) for each in terms))[0])

    def power(self, base: "Term", exponent: "Term") -> "Term":
        times = exponent.number
        if times == 0.5:
            return self.apply("sqrt", base)
        if times is None or not times.is_integer() or abs(times) > _MOST_FACTORS:
            return self.apply("power", base, exponent)
        if times < 0:
            return self.apply("divide", 1, self.power(base, self.term(-times)))
        if times < 2:
            return base if times else self.term(1)
        half = self.power(base, self.term(times // 2))
        square = self.apply("multiply", half, half)
        return self.apply("multiply", square, base) if times % 2 else square

    def slope(self, variable: str, last: "Term") -> "Term":
        """Of the term, by the variable."""
        terms, slopes = list(self.steps.values()), list[Term]()
        for text, result in list(self.steps.items())[: last.place + 1]:
            operation, *operands = text.split()
            places = list(map(int, operands)) if operation in _RULES else []
            if any(slopes[at].number != 0 for at in (places[1:] if operation == "where" else places)):
                rule = _RULES[operation]
                slopes.append(rule(result, *(terms[at] for at in places), *(slopes[at] for at in places)))
            else:
                slopes.append(self.term(operation == variable))
        return slopes[last.place]


@dataclass(frozen=True)
class Term:
    """Its operators are for the rules below. They leave out what is added to 0 or multiplied by 1."""

    graph: Graph
    place: int
    number: float | None  # if it is a plain one

    def then(self, operation: str, *others: "Term | float") -> "Term":
        return self.graph.apply(operation, self, *others)

    def __neg__(self) -> "Term":
        return self.then("negative")

    def __add__(self, other: "Term") -> "Term":
        return other if self.number == 0 else self if other.number == 0 else self.then("add", other)

    def __sub__(self, other: "Term") -> "Term":
        return self if other.number == 0 else self.then("subtract", other)

    def __rsub__(self, other: float) -> "Term":
        return self.graph.apply("subtract", other, self)

    def __rtruediv__(self, other: float) -> "Term":
        return self.graph.apply("divide", other, self)

    def __mul__(self, other: "Term") -> "Term":
        if self.number == 0 or other.number == 1:
            return self
        if other.number == 0 or self.number == 1:
            return other
        return self.then("chain" if self.number is None and other.number is None else "multiply", other)


def _of_a_power(result: Term, p: Term, q: Term, dp: Term, dq: Term) -> Term:
    by_base = dp if dp.number == 0 else q * p.graph.power(p, q.then("subtract", 1)) * dp
    return by_base if dq.number == 0 else by_base + result * p.then("log") * dq


# From an operation's result, its operands and their slopes, to its own slope. A comparison's is 0.
_RULES: dict[str, Callable[..., Term]] = {
    "add": lambda result, p, q, dp, dq: dp + dq,
    "subtract": lambda result, p, q, dp, dq: dp - dq,
    "multiply": lambda result, p, q, dp, dq: dp * q + p * dq,
    "divide": lambda result, p, q, dp, dq: (dp - result * dq) * (1 / q),
    "power": _of_a_power,
    "negative": lambda result, x, dx: -dx,
    "where": lambda result, condition, p, q, _, dp, dq: condition.then("where", dp, dq),
    "exp": lambda result, x, dx: result * dx,
    "log": lambda result, x, dx: (1 / x) * dx,
    "sqrt": lambda result, x, dx: (0.5 / result) * dx,
    "tanh": lambda result, x, dx: (1 - result.then("multiply", result)) * dx,
    "sigmoid": lambda result, x, dx: result.then("multiply", 1 - result) * dx,
    "softplus": lambda result, x, dx: x.then("sigmoid") * dx,
    "abs": lambda result, x, dx: x.then("less", 0).then("where", -dx, x.then("equal", 0).then("where", 0, dx)),
}

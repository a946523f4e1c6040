"""From a formula's text to its steps. Python's parser finds the expression's shape, and nothing is ever run."""

import ast
import difflib
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import pairwise

from bp.derivatives import Graph, Term
from bp.formulas import VARIABLES, Formula, FormulaError

MOST_CHARACTERS, MOST_OPERATIONS = 1000, 100
_LARGEST_NUMBER = 1e38  # as in float32
_SHOWN = 36  # characters on each side of a mistake
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_COMPARISONS: dict[type[ast.cmpop], Callable[[Term, Term], Term]] = {
    ast.Lt: lambda p, q: p.then("less", q),
    ast.Gt: lambda p, q: q.then("less", p),
    ast.GtE: lambda p, q: p.then("at_least", q),
    ast.LtE: lambda p, q: q.then("at_least", p),
    ast.Eq: lambda p, q: p.then("equal", q),
    ast.NotEq: lambda p, q: 1 - p.then("equal", q),
}
# At a tie, these have the slope of their second argument. So max(z, 0) is ReLU to the last bit.
_EXTREMES: dict[str, Callable[[Term, Term], Term]] = {
    "min": lambda p, q: p.then("less", q).then("where", p, q),
    "max": lambda p, q: q.then("less", p).then("where", p, q),
}
_ARGUMENTS = dict.fromkeys(["exp", "log", "sqrt", "tanh", "sigmoid", "softplus", "abs"], 1) | {"where": 3}
_FUNCTIONS = [*_ARGUMENTS, *_EXTREMES]
_KINDS = {name: kind for kind, names in VARIABLES.items() for name in names}
_HINTS: dict[object, str] = {
    "^": "a power is written **",
    "&": "for both of two comparisons, multiply them",
    "|": "for either of two comparisons, take their max",
    "ln": "write log",
    "relu": "write max(z, 0)",
    "pow": "a power is written **",
    "clip": "write min(max(x, low), high)",
    **dict.fromkeys(["mean", "sum"], "a formula is of one row, and bp takes the mean over the rows"),
    ast.IfExp: "write where(condition, one, other)",
    ast.BoolOp: "for both of two comparisons multiply them, and for either take their max",
}
_WHAT_IT_HAS = f"it has numbers, + - * / **, comparisons, and {', '.join(_FUNCTIONS)}"
_WHICH_VARIABLES = "; ".join(f"{kind} is written in {' and '.join(names)}" for kind, names in VARIABLES.items())


class _Parser:
    def __init__(self, text: str, name: str, kind: str | None) -> None:
        self._text, self._name, self._kind = re.sub(r"\s", " ", text).strip(), name, kind
        self._graph, self._operations = Graph(), 0

    def _mistake(self, place: int, why: str) -> FormulaError:
        place = max(0, min(place, len(self._text)))
        before, after = self._text[max(0, place - _SHOWN) : place], self._text[place : place + _SHOWN]
        pointed = f"    {before}{after}\n    {' ' * len(before)}^"
        return FormulaError(f"in the formula {self._name}, at character {place + 1}: {why}\n{pointed}")

    def formula(self) -> Formula:
        if len(self._text) > MOST_CHARACTERS:
            raise self._mistake(
                MOST_CHARACTERS, f"it is longer than {MOST_CHARACTERS:,} characters, which is the limit"
            )
        if found := re.search(r"[^\w .,+\-*/()<>=!]", self._text, re.ASCII):
            raise self._mistake(found.start(), f"a formula has no {found[0]!r}: {_HINTS.get(found[0], _WHAT_IT_HAS)}")
        if found := re.search(r"\b\d[\d.]*(?![eE][-+]?\d)(?=[A-Za-z])", self._text):
            raise self._mistake(found.end(), "a number and a name need an operator between them, as in 2 * z")
        try:
            tree = ast.parse(self._text, mode="eval")
        except SyntaxError as error:
            raise self._mistake((error.offset or len(self._text) + 1) - 1, error.msg) from None
        except (RecursionError, MemoryError):
            raise self._mistake(0, f"it has over {MOST_OPERATIONS} operations, which is the limit") from None
        value = self._term(tree.body)
        slope = self._graph.slope("z" if "z" in self._graph.steps else "a", value)
        if any(not abs(each.number or 0) <= _LARGEST_NUMBER for each in self._graph.steps.values()):
            raise self._mistake(0, f"its derivative holds a number that is not within ±{_LARGEST_NUMBER:g}")
        return Formula(self._name, self._text, tuple(self._graph.steps), value.place, slope.place)

    def _count(self, node: ast.expr, operations: int) -> None:
        self._operations += operations
        if self._operations > MOST_OPERATIONS:
            raise self._mistake(node.col_offset, f"it has over {MOST_OPERATIONS} operations, which is the limit")

    def _term(self, node: ast.expr) -> Term:
        term = self._unchecked(node)
        if term.number is not None and not abs(term.number) <= _LARGEST_NUMBER:
            raise self._mistake(node.col_offset, f"this is not a number within ±{_LARGEST_NUMBER:g}")
        return term

    def _unchecked(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return self._graph.term(min(number, 2 * _LARGEST_NUMBER))  # a whole number may be beyond any float
            case ast.Name():
                return self._variable(node)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                self._count(node, 1)
                return -self._term(node.operand) if isinstance(node.op, ast.USub) else self._term(node.operand)
            case ast.BinOp(op=ast.Pow()):
                self._count(node, 1)
                return self._graph.power(self._term(node.left), self._term(node.right))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                self._count(node, 1)
                return self._term(node.left).then(_OPERATORS[type(node.op)], self._term(node.right))
            case ast.Compare() if all(type(each) in _COMPARISONS for each in node.ops):
                self._count(node, len(node.ops))
                pairs = pairwise([self._term(each) for each in (node.left, *node.comparators)])
                holds = [_COMPARISONS[type(op)](*pair) for op, pair in zip(node.ops, pairs, strict=True)]
                return reduce(lambda p, q: p.then("multiply", q), holds)
            case ast.Call(func=ast.Name(id=function), keywords=[]):
                return self._call(node, function)
            case ast.Call(func=ast.Attribute(attr=function)) if function in _FUNCTIONS:
                raise self._mistake(node.col_offset, f"write {function} alone, with nothing before it")
        raise self._mistake(node.col_offset, f"a formula cannot hold this: {_HINTS.get(type(node), _WHAT_IT_HAS)}")

    def _variable(self, node: ast.Name) -> Term:
        name, place = node.id, node.col_offset
        if name in _FUNCTIONS:
            raise self._mistake(place, f"{name} is a function, so brackets must follow")
        self._kind = self._kind or _KINDS.get(name)
        if not self._kind:
            raise self._mistake(place, f"unknown name {name}: {_WHICH_VARIABLES}")
        if name not in VARIABLES[self._kind]:
            what = f"{name} is the wrong variable" if name in _KINDS else f"unknown name {name}"
            raise self._mistake(place, f"{what}: {self._kind} is written in {' and '.join(VARIABLES[self._kind])}")
        return self._graph.variable(name)

    def _call(self, node: ast.Call, function: str) -> Term:
        given = len(node.args)
        if function not in _FUNCTIONS:
            close = difflib.get_close_matches(function, _FUNCTIONS, n=1, cutoff=0.7)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(_FUNCTIONS)}"
            raise self._mistake(node.col_offset, f"unknown function {function}: {_HINTS.get(function, hint)}")
        if function in _EXTREMES and given >= 2:
            self._count(node, given - 1)
            return reduce(_EXTREMES[function], [self._term(each) for each in node.args])
        if given != (wanted := _ARGUMENTS.get(function, "2 or more")):
            arguments = "argument" if wanted == 1 else "arguments"
            raise self._mistake(node.col_offset, f"{function} takes {wanted} {arguments}, and is given {given}")
        self._count(node, 1)
        return self._graph.apply(function, *[self._term(each) for each in node.args])


@lru_cache(256)
def formula(text: str, name: str = "given", kind: str | None = None) -> Formula:
    """An activation in `z`, a loss or a metric in `a` and `y`, or a schedule in `t`. `kind` says which it must be."""
    return _Parser(text, name, kind).formula()

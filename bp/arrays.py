"""How one formula serves every engine.

An elementwise formula is written once, as `formula(xp, *operands)`, with operators and the functions of `xp`.
`xp` is NumPy, or a tracer that turns the formula into GPU or processor code.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from numpy.typing import NDArray

ArrayModule: TypeAlias = Any
Array: TypeAlias = Any  # belongs to some ArrayModule
HostArray: TypeAlias = NDArray[Any]


@cache
def fused(xp: ArrayModule, formula: Callable[..., Any], *constants: Any) -> Callable[..., Any]:
    """`formula(xp, *constants, *operands)` as a function of the operands. On a GPU it is one kernel.

    Given `out`, it writes its results there, which may be over its operands.
    """
    if hasattr(xp, "compile_formula"):
        kernel: Callable[..., Any] = xp.compile_formula(
            formula.__name__, lambda tracer, *operands: formula(tracer, *constants, *operands)
        )
        return kernel

    def call(*operands: Array, out: tuple[Array, ...] = ()) -> Any:
        results = formula(xp, *constants, *operands)
        for target, result in zip(out, results if out else (), strict=True):
            target[...] = result
        return results

    return call

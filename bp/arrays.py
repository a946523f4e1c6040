"""How one formula serves every engine.

An elementwise formula is written once, as `formula(xp, *operands)`, with operators and the functions of `xp`.
`xp` is NumPy, CuPy, or the compiled engine's stand-in whose "arrays" are processor registers.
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
    """`formula(xp, *constants, *operands)` as a function of the operands: one kernel, where `xp` can fuse."""

    def bound(*operands: Array) -> Any:
        return formula(xp, *constants, *operands)

    return xp.fuse(kernel_name=formula.__name__)(bound) if hasattr(xp, "fuse") else bound

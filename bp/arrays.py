"""How one formula serves every engine.

An elementwise formula is written once, as `formula(xp, *operands)`, with operators and the functions of `xp`.
`xp` is NumPy, or a tracer that turns the formula into GPU or processor code.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

ArrayModule: TypeAlias = Any
Array: TypeAlias = Any  # belongs to some ArrayModule
HostArray: TypeAlias = NDArray[Any]

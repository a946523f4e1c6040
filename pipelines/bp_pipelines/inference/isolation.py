"""Lets a saved model run its own copy of bp's code, whatever bp is or is not installed beside it.

A saved model has a package with a unique name. This file is its `__init__.py`, and unchanged copies of `bp` and
`bp_pipelines` lie inside it. Their modules are loaded with an `__import__` of their own, which takes any import of
those two names to the copies. No other module of the process is affected.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

CARRIED = ("bp", "bp_pipelines")


def is_carried() -> bool:
    """Whether this code is a saved model's copy."""
    return __name__.partition(".")[0] not in CARRIED


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    top = name.partition(".")[0]
    if level or top not in CARRIED:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{__name__}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{__name__}.{top}"]


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


if __name__ == __package__:  # only when it is a saved model's `__init__.py`
    sys.meta_path.insert(0, _Finder)

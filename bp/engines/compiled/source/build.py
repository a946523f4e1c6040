"""Writes the engine's machine code to standard output."""

import sys

import llvmlite.binding as llvm

from bp.engines.compiled.library import ENTRY, optimised
from bp.engines.compiled.source.epoch import work


def main() -> None:
    (result,) = work.overloads.values()  # type: ignore[attr-defined]
    module = llvm.parse_assembly(result.library.get_llvm_str())
    module.get_function(result.fndesc.mangled_name).name = ENTRY
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    sys.stdout.buffer.write(optimised(module))


if __name__ == "__main__":
    main()

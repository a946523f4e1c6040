"""Writes the engine's machine code to standard output."""

import sys

import llvmlite.binding as llvm

from bp.engines.compiled.host import host
from bp.engines.compiled.library import ENTRY
from bp.engines.compiled.source.epoch import work


def main() -> None:
    (result,) = work.overloads.values()  # type: ignore[attr-defined]
    module = llvm.parse_assembly(result.library.get_llvm_str())
    module.get_function(result.fndesc.mangled_name).name = ENTRY
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    machine = host().target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # the loops are vectors already, and mostly short
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    sys.stdout.buffer.write(machine.emit_object(module))


if __name__ == "__main__":
    main()

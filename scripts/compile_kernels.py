"""Compiles the gpu engine's kernels with NVRTC. It needs the `gpu` extra, but no GPU and no driver."""

from collections.abc import Iterator
from itertools import product

from cupy.cuda import nvrtc

import bp
from bp.engines import stages
from bp.engines.gpu import library
from bp.losses import LOSSES
from bp.norms import NORMS
from bp.objectives import Objective
from bp.targets import Target

ARCHITECTURES = ("sm_75", "sm_90")
EVERY_OPERATION = (
    "where(z == 1, exp(-z), log(1 + abs(z)) ** 1.5) + sqrt(softplus(z)) * tanh(z) / (1 + sigmoid(z)) + (z >= 0)"
)


def sources(dtype: str) -> Iterator[str]:
    yield library.common_source(dtype)
    for (loss, output), each in LOSSES.items():
        target = Target.numbers(1) if each.is_for_numbers else Target.classes(3)
        yield library.own_source(dtype, stages.Score.of(Objective.of(target, loss, output)), ())
    activation, kinds = bp.formula(EVERY_OPERATION), list(product((None, *NORMS), (False, True)))
    forward = [stages.Finish(activation, norm, is_residual, drops=True, trains=True) for norm, is_residual in kinds]
    backward = [stages.PassBack(norm, is_residual, is_below_a_residual=True) for norm, is_residual in kinds]
    for target in (Target.classes(3), Target("y", [], [1.0], [2.0], log_shift=1.0)):
        score = stages.Score.of(Objective.of(target, bp.formula("a - y * log(a)")))
        yield library.own_source(dtype, score, (*forward, *backward))


def main() -> None:
    for architecture, dtype in product(ARCHITECTURES, ("float32", "float64")):
        for source in sources(dtype):
            program = nvrtc.createProgram(source, "kernels.cu", (), ())
            try:
                nvrtc.compileProgram(program, (*library.OPTIONS, f"-arch={architecture}"))
            finally:
                print(nvrtc.getProgramLog(program), end="")
    print(f"the kernels compile for {' and '.join(ARCHITECTURES)}, with NVRTC {'.'.join(map(str, nvrtc.getVersion()))}")


if __name__ == "__main__":
    main()

"""Compiles the gpu engine's kernels with NVRTC. It needs the `gpu` extra, but no GPU and no driver."""

from cupy.cuda import nvrtc

from bp.engines.gpu import library

ARCHITECTURES = ("sm_75", "sm_90")


def main() -> None:
    for architecture in ARCHITECTURES:
        for dtype in ("float32", "float64"):
            program = nvrtc.createProgram(library.source(dtype), "kernels.cu", (), ())
            try:
                nvrtc.compileProgram(program, (*library.OPTIONS, f"-arch={architecture}"))
            finally:
                print(nvrtc.getProgramLog(program), end="")
    print(f"the kernels compile for {' and '.join(ARCHITECTURES)}, with NVRTC {'.'.join(map(str, nvrtc.getVersion()))}")


if __name__ == "__main__":
    main()

"""The `gpu` engine: bp's own CUDA kernels, which give the cpu engine's bits.

They keep that engine's rule. Every output of a matrix product is one chain of fused multiply-adds, in order, and tiles
only choose which chains run together. The compiler fuses nothing by itself, and denormal numbers are kept.

CuPy holds the memory, compiles the source under kernels/ and launches it. Updates are replayed as CUDA graphs.
"""

"""The `cpu` engine: whole epochs in compiled code, with the same bits on any processor.

Every output of a matrix product is one chain of fused multiply-adds, in order. Vector width, tile shape, blocking and
threads only choose which chains run together, so they cannot change a bit. Everything else is exactly rounded.

The modules under source/ are Numba code, which a child process compiles once for each machine; training then loads the
machine code without importing Numba. Activations, norms and losses are not in that program, but in kernels.py.
"""

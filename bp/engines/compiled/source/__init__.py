"""Numba source, imported only by the process that compiles it: `python -m bp.engines.compiled.source.build DTYPE`."""

"""A stand-in for CuPy on a machine with no GPU.

Its arrays refuse to mix with NumPy's or to become Python values, and kernels are
compiled from their CUDA source by the C++ compiler.
"""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

__version__ = "0"
cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1, getDeviceProperties=lambda _: {"name": b"none"}, memGetInfo=lambda: (1 << 30, 1 << 30)
    ),
    device=SimpleNamespace(get_cublas_handle=lambda: 0),
    cublas=SimpleNamespace(getVersion=lambda handle: 1),
)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


def _inside(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(_inside, value))
    return value.values if isinstance(value, ndarray) else value


def _on_device(function):
    def call(*arguments, **options):
        result = function(*_inside(arguments), **{name: _inside(value) for name, value in options.items()})
        return ndarray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values):
        self.values, self.shape, self.size, self.dtype = values, values.shape, values.size, values.dtype

    def __array__(self, *_, **__):
        raise TypeError("a device array was read on the host")

    __bool__ = __float__ = __int__ = __index__ = __array__
    T = property(lambda self: ndarray(self.values.T))


for _name in ("add", "sub", "mul", "truediv", "matmul", "getitem", "setitem", "len"):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in ("reshape", "ravel", "astype", "sum", "max", "all", "take", "swapaxes"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
ndarray.__rmul__ = ndarray.__mul__
zeros, empty, zeros_like, empty_like, arange = map(
    _on_device, (np.zeros, np.empty, np.zeros_like, np.empty_like, np.arange)
)
add, matmul, exp, log, isfinite, concatenate = map(
    _on_device, (np.add, np.matmul, np.exp, np.log, np.isfinite, np.concatenate)
)


def array(host, dtype=None):
    return ndarray(np.array(host, dtype))


asarray = array


def asnumpy(device):
    return device.values.copy()


@cache
def _compiled(parameters, inputs, body):
    kinds = {"float32": "float", "float64": "double", "uint32": "unsigned"}
    names = "".join(
        f"{'const ' * (number < inputs)}{kinds[dtype]}& {name} = (({kinds[dtype]}*) arrays[{number}])[i];"
        for number, (dtype, name) in enumerate(parameters)
    )
    loop = f"for (long i = 0; i < n; i++) {{ {names} {body} }}"
    source = f'#include <math.h>\nextern "C" void run(long n, void** arrays) {{ {loop} }}'
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        strict = ["-Werror=double-promotion", "-Werror=float-conversion"]
        subprocess.run(
            ["c++", *strict, "-shared", "-fPIC", "-xc++", "-", "-o", library], input=source.encode(), check=True
        )
        return ctypes.CDLL(str(library)).run


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name):
        self.inputs, self.outputs = ([tuple(p.split()) for p in each.split(",")] for each in (in_params, out_params))
        self.run = _compiled((*self.inputs, *self.outputs), len(self.inputs), operation)

    def __call__(self, *arguments):
        values, count = _inside(arguments), len(self.inputs)
        assert [each.dtype.name for each in values[:count]] == [dtype for dtype, _ in self.inputs]
        inputs = [np.array(each, order="C") for each in np.broadcast_arrays(*values[:count])]
        outputs = values[count:] or [np.empty(inputs[0].shape, dtype) for dtype, _ in self.outputs]
        assert all(each.flags.c_contiguous and each.shape == inputs[0].shape for each in outputs)
        pointers = [each.ctypes.data for each in (*inputs, *outputs)]
        self.run(ctypes.c_long(inputs[0].size), (ctypes.c_void_p * len(pointers))(*pointers))
        return tuple(map(ndarray, outputs)) if len(outputs) > 1 else ndarray(outputs[0])

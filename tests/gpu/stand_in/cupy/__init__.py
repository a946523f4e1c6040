"""A stand-in for CuPy on a machine with no GPU.

Its arrays do no arithmetic and refuse to become NumPy's. The kernels' own source is built by the C++ compiler, on top
of cuda.h.
"""

import ctypes
import hashlib
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_HEADER = Path(__file__).with_name("cuda.h").read_text()
_ONE_KERNEL_AT_A_TIME = threading.Lock()


class ndarray:
    def __init__(self, values):
        self._values = values
        self.shape, self.size, self.dtype, self.nbytes = values.shape, values.size, values.dtype, values.nbytes
        self.data = SimpleNamespace(ptr=values.ctypes.data, copy_from_device_async=self._copy)

    def __array__(self, *_, **__):
        raise TypeError("a device array was read on the host")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return ndarray(self._values[index])

    def ravel(self):
        return ndarray(self._values.ravel())

    def set(self, host, stream):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        self._values[...] = host

    def get(self, stream):
        return self._values.copy()

    def _copy(self, source, size, stream):
        ctypes.memmove(self.data.ptr, source.ptr, size)


def zeros(shape, dtype):
    return ndarray(np.zeros(shape, dtype))


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


class _Stream:
    """A branch of a graph is run as late as it may be, when it is joined, so that a missing join shows."""

    def __init__(self, non_blocking=False):
        self._captured = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return False

    def submit(self, work):
        if self._captured is None:
            work()
        else:
            self._captured.append(work)

    def record(self):
        return self

    def wait_event(self, stream):
        self._captured = [] if self._captured is None else self._captured + stream._captured

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        graph, self._captured = self._captured, None
        return SimpleNamespace(launch=lambda stream: [stream.submit(work) for work in graph])


_Stream.ptds = _Stream()


def _compile(source, options):
    def cpp(text, *arguments):
        command = ["c++", "-std=c++17", "-U_FORTIFY_SOURCE", *arguments, "-xc++", "-"]
        return subprocess.run(command, input=text.encode(), check=True, stdout=subprocess.PIPE).stdout

    assert {"--fmad=false", "--ftz=false"} <= set(options)
    launchers = [
        f'extern "C" void launch_{name}(int x, int y, int threads, void** arguments) '
        f"{{ turns::launch({name}, x, y, threads, arguments); }}"
        for name in re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\) )?(\w+)\(", cpp(source, "-E").decode())
    ]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernels.so"
        exact = ["-ffp-contract=off", "-fno-strict-aliasing", "-Werror=double-promotion", "-Werror=float-conversion"]
        cpp(
            "\n".join([_HEADER, source, *launchers]),
            *exact,
            "-O1",
            "-shared",
            "-fPIC",
            "-fno-gnu-unique",
            "-o",
            library,
        )
        return library.read_bytes(), None


class _Module:
    def load(self, machine_code):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(machine_code)
            self._library = ctypes.CDLL(file.name)

    def get_function(self, name):
        def launch(grid, block, arguments, stream):
            values = [np.array(each.data.ptr if isinstance(each, ndarray) else each) for each in arguments]

            def work():
                addresses = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
                with _ONE_KERNEL_AT_A_TIME:
                    getattr(self._library, f"launch_{name}")(*(*grid, 1)[:2], *block, addresses)

            stream.submit(work)

        return launch


def _device(number=0):
    return SimpleNamespace(id=0, use=lambda: None, compute_capability="00", attributes={"MultiProcessorCount": 100})


cuda = SimpleNamespace(
    Device=_device,
    Module=_Module,
    Stream=_Stream,
    compiler=SimpleNamespace(compile_using_nvrtc=_compile),
    nvrtc=SimpleNamespace(getVersion=lambda: hashlib.sha256((_HEADER + Path(__file__).read_text()).encode()).digest()),
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (1 << 30, 1 << 30)),
)

import shutil
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use real CuPy on a real GPU, not the stand-in")


@pytest.fixture(scope="module")
def cupy(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.config.getoption("--gpu", False):
            if not shutil.which("c++"):
                pytest.skip("the stand-in for CuPy needs a C++ compiler")
            patch.syspath_prepend(Path(__file__).parent / "stand_in")
        import cupy

        yield cupy
    del sys.modules["cupy"]

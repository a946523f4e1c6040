import gc
import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Idle threads of BLAS and OpenMP sleep at once, where they would spin in each of the many processes that tests start.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("RAY_worker_niceness", "0")  # else other tests starve the workers that a test waits for
gc.set_threshold(200_000)  # as the bp command does

_MEMORY, _ROOM = "/dev/shm", 4 << 30


def _has_a_folder_in_memory():
    """One where programs may run, since some tests install bp into their folder."""
    is_usable = os.access(_MEMORY, os.W_OK) and not os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC
    return is_usable and shutil.disk_usage(_MEMORY).free > _ROOM


# Jobs sync each checkpoint to the disk, which can take longer than the small jobs of tests take to train.
if _has_a_folder_in_memory():
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", _MEMORY)


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # one fork server does for all of xdist's workers
        from tests import forking

        (stack := ExitStack()).enter_context(forking.serving())
        config.add_cleanup(stack.close)


def pytest_collection_finish():
    gc.freeze()  # so that no collection goes through the libraries again


@pytest.fixture(scope="session")
def fork_server():
    from tests import forking

    with forking.serving():
        yield

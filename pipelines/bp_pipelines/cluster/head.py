"""A private Ray on loopback, as a process of its own: `python -m bp_pipelines.cluster.head CPUS`.

It prints its address, and lives until its standard input closes. So Ray ends with the driver however the driver
ends, and the environment that keeps Ray from calling out never touches the user's own process.
"""

import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil


def _end_with_the_driver(home: Path) -> None:
    sys.stdin.read()
    # Stopped first, so that none starts another between the listing and the kill.
    stopped: set[psutil.Process] = set()
    while running := set(psutil.Process().children(recursive=True)) - stopped:
        stopped |= running
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
    for process in stopped:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


def main() -> None:
    # Ray puts sockets in this folder, and a socket's path must be short.
    home = Path(tempfile.mkdtemp(prefix="bp-", dir=None if len(tempfile.gettempdir()) < 24 else "/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray asks cloud metadata addresses who hosts it
    os.environ.setdefault("CUPY_CACHE_DIR", str(Path.home() / ".cupy" / "kernel_cache"))
    os.environ["HOME"] = str(home)
    watcher = threading.Thread(target=_end_with_the_driver, args=[home])
    watcher.start()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with answer:
        try:
            import ray

            ray.init(
                "local", num_cpus=int(sys.argv[1]), include_dashboard=False, log_to_driver=False, _temp_dir=str(home)
            )
            print("ready", ray.get_runtime_context().gcs_address, file=answer)
        except Exception as error:
            print("failed", repr(error), file=answer)
    watcher.join()


if __name__ == "__main__":
    main()

"""A whole sweep beside Ray Tune and joblib, then the driver's own cost for each trial. Needs torch and ray[tune]."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.sweep_peers import BATCH, EPOCHS, GRID
from benchmarks.timing import header, medians, row
from bp.cache import cache_folder
from bp_pipelines.config.overrides import render

BP = ["-m", "bp_pipelines", "sweep"]
KEYS = {"lr": "optimizer.lr", "hidden": "model.hidden", "activation": "model.activation"}
SWEEP = [f"{KEYS[key]}={','.join(map(render, values))}" for key, values in GRID.items()]
SWEEP += [f"train.batch_size={BATCH}", f"train.epochs={EPOCHS}", "model.dropout=0"]


def _start(arguments: list[str], folder: str) -> subprocess.Popen[bytes]:
    """In a new folder, so with a new store. The folder is also a home that keeps Ray Tune on this machine."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    settings = {"PYTHONPATH": str(Path(__file__).parents[1]), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    settings |= {"BP_CACHE_DIR": str(cache_folder()), "HOME": folder} if "tune" in arguments else {}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=os.environ | settings, **quiet)


def _run(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        assert _start(arguments, folder).wait() == 0, arguments


def against_peers() -> None:
    ours = partial(_run, [*BP, *SWEEP])
    header(["Peer", "Its seconds", "bp's seconds", "Ratio"])
    for peer, rounds in (("joblib", 3), ("tune", 1)):
        times = medians(
            {peer: partial(_run, ["-m", "benchmarks.sweep_peers", peer]), "bp": ours}, rounds, warm_up=rounds > 1
        )
        row(peer, times[peer], times["bp"], f"{times[peer] / times['bp']:.2f}x")


def _costs(trials: int) -> list[float]:
    """Seconds in all, processor seconds of the driver and of the sender, and the driver's peak megabytes."""
    seen, peak, started = {}, 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        process = _start([*BP, f"seed=range({trials})", "model.hidden=[]", f"train.epochs={EPOCHS}"], folder)
        driver = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak, seen["driver"] = max(peak, driver.memory_info().rss), sum(driver.cpu_times()[:2])
                for child in (each for each in driver.children() if "bp_pipelines.tracking.sending" in each.cmdline()):
                    seen["sender"] = sum(child.cpu_times()[:2])
            time.sleep(0.1)
    return [time.perf_counter() - started, seen["driver"], seen["sender"], peak / 1e6]


def scaling() -> None:
    header(["Trials", "Seconds", "Driver CPU, s", "Sender CPU, s", "Driver peak, MB"])
    few, many = _costs(100), _costs(1000)
    row(100, *few)
    row("1,000", *many)
    print(f"ceiling in trials a second: driver {900 / (many[1] - few[1]):.0f}, sender {900 / (many[2] - few[2]):.0f}")


if __name__ == "__main__":
    against_peers()
    scaling()

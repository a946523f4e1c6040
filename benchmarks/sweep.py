"""A whole sweep beside Ray Tune and joblib. Needs torch and ray[tune]."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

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
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": paths, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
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


if __name__ == "__main__":
    against_peers()

"""A new loss and a new block, each written in one place in a copy of the source, reach everything else."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from tests.project import outcome, wait_for

REPOSITORY = Path(__file__).parents[2]
LOPSIDED = """
def lopsided(xp, z, y):
    error = z - y
    slope = xp.where(error < 0.0, -9.0, 0.0 * error + 1.0)
    return slope * error, slope


LOSSES = {
    ("lopsided", "identity"): Loss(lopsided),
"""
GAIN = """
@dataclass(frozen=True)
class Gain(Block):
    def tensors(self):
        return [Tensor(f"gain{self.name}", (self.units,))]

    def starting_values(self, init, seed):
        return [1.0]

    def forward(self, tensors, x, mask):
        return x * tensors[0], None

    def backward(self, tensors, x, kept, error, out):
        (error * x).sum(axis=0, out=out[0])
        return error * tensors[0]


@dataclass(frozen=True)
class Network:
"""


def changed_copy(folder, name, *replacements):
    """The environment in which `bp` is a copy with these changes to one file."""
    path = shutil.copytree(REPOSITORY / "bp", folder / "source" / "bp") / name
    text = path.read_text()
    for old, new in replacements:
        assert text.count(old) == 1
        text = text.replace(old, new)
    path.write_text(text)
    return {"PYTHONPATH": str(folder / "source")}


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] + rng.normal(size=900)})
    frame[:500].to_csv("train.csv", index=False)
    frame[500:].to_csv("test.csv", index=False)
    return frame[500:]


def test_a_new_loss_is_trained_scored_ranked_and_ensembled_by_itself(project, rows):
    env = changed_copy(project.folder, "losses.py", ("LOSSES = {\n", LOPSIDED))
    # The slowest rate stays near the mean, which has the least squared error by far.
    space = ["optimizer.lr=1e-3,0.02,0.04", "model.hidden=[]", "data.bins=0", "train.epochs=12", "data.folds=2"]
    settings = ["model.loss=lopsided", "engine=numpy", "data.scale_target=false", "cluster.parallel_trials=1"]
    data = ["--data", "train.csv", "--target", "y", "data.test_path=test.csv", "model.init=zeros"]
    sweep = project.json("sweep", *data, *space, *settings, env=env)
    project.run("predict", "last", "test.csv", "-o", "out.csv", env=env)
    errors = pd.read_csv("out.csv").prediction.to_numpy() - rows.y.to_numpy()

    assert np.mean(errors > 0) == pytest.approx(0.9, abs=0.05)
    assert sweep["metrics"]["test_loss"] == pytest.approx(np.where(errors < 0, -9 * errors, errors).mean(), rel=1e-6)
    by_loss, by_rmse = (
        np.argsort([each["metrics"][name] for each in sweep["trials"]]) for name in ("valid_loss", "valid_rmse")
    )
    assert [place["trial"] for place in sweep["rankings"][0]["places"]] == by_loss.tolist()
    assert by_rmse[0] == by_loss[-1] == 0
    assert 0 not in [share["trial"] for share in sweep["ensemble"]]


def test_a_new_block_is_checkpointed_summed_over_workers_exported_and_hashed(project, rows):
    with_gains = "Network((*hidden, *(Gain(each.name, each.units, each.units) for each in hidden), last"
    changes = [("@dataclass(frozen=True)\nclass Network:\n", GAIN), ("Network((*hidden, last", with_gains)]
    env = changed_copy(project.folder, "network.py", *changes)
    run = ["data.path=train.csv", "data.target=y", "data.folds=1", "data.bins=0", "engine=numpy", "model.hidden=[8]"]
    run += [
        "train.epochs=400",
        "train.batch_size=128",
        "optimizer.schedule=constant",
        "cluster.checkpoint_seconds=0.01",
    ]
    alone = project.untracked("run", *run, env=env)

    process = project.start("train", *run, env=env)
    wait_for(project.checkpoints)
    process.terminate()
    project.finish(process, status=143)
    assert "TrialEnded" not in project.journal()
    resumed = project.json("resume", "last", "cluster.workers=2", "cluster.checkpoint_seconds=5", env=env)
    assert (outcome(resumed), len(resumed["hosts"])) == (outcome(alone), 2)

    project.run("export", "last", "-o", "w.safetensors", env=env)
    tensors = load_file("w.safetensors")
    assert (tensors["gain1"] != 1).all()
    in_order = b"".join(
        tensors[name].tobytes() for name in ("W1", "b1", "gain1", "W2", "b2", "linear_path", "column_scale")
    )
    assert hashlib.sha256(in_order).hexdigest() == resumed["weights_sha256"]
    (model,) = project.folder.glob("mlruns/models/*/artifacts/artifacts/model.json")
    assert [block["kind"] for block in json.loads(model.read_text())["members"][0]["network"]["blocks"]] == [
        "Dense",
        "Gain",
        "Dense",
    ]
    assert resumed["metrics"]["test_r2"] > 0.3

"""Bundles: used on another machine, holding no row unless asked, and refused when they are not what bp wrote."""

import json
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp_pipelines
from bp_pipelines import InputError
from bp_pipelines.exporting import bundle
from tests.project import Project
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = ("data.folds=2", "model.hidden=[8]", "train.epochs=4", "data.bins=0", "cluster.parallel_trials=1")
ROWS = customers(300).assign(secret=[f"private-{number:05}" for number in range(300)])


@pytest.fixture(scope="module")
def made(new_project, tmp_path_factory):
    """A sweep's two bundles and what the store said of it. Its folder, with the data and the store, is then removed."""
    project, away = new_project(), tmp_path_factory.mktemp("away")
    ROWS[:200].to_csv(project.folder / "rows.csv", index=False)
    ROWS[150:].to_csv(away / "new.csv", index=False)
    swept = ["formulas.soft=z*sigmoid(z)", "model.activation=soft,tanh", "optimizer.lr=0.003,0.03"]
    sweep = project.json("sweep", "--data", "rows.csv", "--target", "churn", *SHORT, *swept)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        bp_pipelines.export("last", away / "model.zip")
        assert (
            "any columns that were ignored"
            in project.run("export", "last", "-o", away / "all.zip", "--with-data").stdout
        )
        said = answers("last", away)
    shutil.rmtree(project.folder)
    return away, said, sweep


def answers(run, folder):
    new = folder / "new.csv"
    return [
        bp_pipelines.load_model(run).predict(pd.read_csv(new)).to_dict(),
        bp_pipelines.evaluate(run, new).to_json(),
        bp_pipelines.explain(run, new).to_json(),
        bp_pipelines.report(run, test=True).to_json(),
    ]


@pytest.mark.parametrize("name", ["model.zip", "all.zip"])
def test_a_bundle_says_what_the_store_did_and_writes_nothing(made, name, tmp_path, monkeypatch):
    away, said, _ = made
    monkeypatch.chdir(tmp_path)
    assert answers(away / name, away) == said
    assert said[1]["learnt_rows"] > 0 and said[3]["intervals"] == ["rows"]
    assert not list(tmp_path.iterdir())


def test_the_commands_take_a_bundle_without_importing_mlflow(made, tmp_path, fork_server):
    away, _, sweep = made
    project = Project(tmp_path)
    (tmp_path / "temporary").mkdir()
    code = "import sys; from bp_pipelines import cli; assert not cli.run(sys.argv[1:]) and 'mlflow' not in sys.modules"
    alone = {"program": [sys.executable, "-c", code], "env": {"TMPDIR": str(tmp_path / "temporary")}}
    project.run("explain", away / "all.zip", **alone)
    project.run("predict", away / "model.zip", away / "new.csv", "-o", "out.csv")
    project.run("report", away / "model.zip", "-o", "report.html")
    exported = project.json("export", away / "model.zip", "-o", "weights.safetensors")
    assert exported["weights_sha256"] == sweep["best"]["weights_sha256"]
    project.run("export", away / "all.zip", "-o", "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == (away / "model.zip").read_bytes()
    left = {path.name for path in tmp_path.rglob("*")}
    assert left == {"temporary", "out.csv", "report.html", "weights.safetensors", "again.zip"}


def test_only_a_bundle_with_data_holds_rows_and_reproduces_alone(made, project):
    away, _, _ = made
    held = {name: b"".join(members(away / name).values()) for name in ("model.zip", "all.zip")}
    assert [b"private-" in held[name] for name in ("model.zip", "all.zip")] == [False, True]
    assert not any("validation" in name for name in members(away / "model.zip"))
    assert project.json("reproduce", away / "all.zip")["identical"]
    assert (
        "without --with-data: give the file with --data"
        in project.run("reproduce", away / "model.zip", status=2).stderr
    )
    with pytest.raises(InputError, match=r"holds no data.*name a labelled file"):
        bp_pipelines.explain(away / "model.zip")
    ROWS[:200].to_csv("mine.csv", index=False)
    assert bp_pipelines.reproduce(
        away / "model.zip", "cluster.parallel_trials=1", data="mine.csv", quiet=True
    ).identical


def test_a_refitted_run_that_went_on_from_another_reproduces_from_its_bundle(project):
    dated, table = ROWS.assign(day=pd.date_range("2024-01-01", periods=300)), {"target": "income", "quiet": True}
    first = bp_pipelines.train(SHORT[1:], data=dated[:150], **table)
    dated[280:].to_csv("test.csv", index=False)
    keys = f"model.init_from={first.run_id}", "data.test_path=test.csv", "train.epochs=2"
    run = bp_pipelines.train(keys, data=dated[:280], **table)
    bp_pipelines.export(run, "run.zip", with_data=True)
    shutil.rmtree("outputs")
    Path("test.csv").unlink()
    assert run.refitted and bp_pipelines.reproduce("run.zip", quiet=True).identical
    (found,) = bp_pipelines.report("run.zip", test=True).settings
    assert found.metrics["test_rmse"].mean == pytest.approx(run.metrics["test_rmse"])


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            if content is not None:
                archive.writestr(name, content)
    return path


def with_contents(files, change):
    change(contents := json.loads(files["bundle.json"]))
    return {"bundle.json": json.dumps(contents)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda files: {"bundle.json": None}, "is not a bundle"),
        (lambda files: {"bundle.json": "{"}, "bundle.json is damaged"),
        (lambda files: {"sweep.json": None}, "damaged: sweep.json is missing"),
        (lambda files: {"sweep.json": files["sweep.json"] + b" "}, "sweep.json does not have the hash"),
        (lambda files: {"../outside.txt": "x"}, "leads outside it"),
        (lambda files: with_contents(files, lambda c: c["files"].update({"data/../../x": "sweep.json"})), "outside"),
        (lambda files: with_contents(files, lambda c: c.update(format=99)), "upgrade bp"),
        (lambda files: with_contents(files, lambda c: c.update(labels={})), "is damaged"),
        (lambda files: {"more": bytes(3_000_000)}, "too large: more unpacks to"),
    ],
)
def test_a_bundle_that_is_not_as_it_was_written_is_refused_with_the_cause(made, tmp_path, monkeypatch, change, cause):
    monkeypatch.setattr(bundle, "MOST_BYTES_HELD", 2_000_000)
    files = members(made[0] / "all.zip")
    with pytest.raises(InputError, match=cause):
        bp_pipelines.load_model(repacked(tmp_path / "changed.zip", files | change(files)))


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_changed_byte_or_a_cut_is_refused_or_changes_nothing(made, share, bits):
    away, said, _ = made
    content = np.frombuffer((away / "model.zip").read_bytes(), np.uint8).copy()
    content[place := int(share * len(content))] ^= bits
    (away / "damaged.zip").write_bytes(content.tobytes() if bits else content[:place].tobytes())
    with suppress(InputError):
        assert bp_pipelines.load_model(away / "damaged.zip").predict(pd.read_csv(away / "new.csv")).to_dict() == said[0]

import inspect
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
from contextlib import chdir, suppress
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import bp
import bp_pipelines
from bp_pipelines import cli
from bp_pipelines.inference.predictor import Predictor
from tests.project import OLDER_PROCESSOR, free_port, needs_an_older_processor, wait_for
from tests.tables import customers, least_squares_model, load

ROWS = customers(600)
NEW = ROWS[500:].reset_index(drop=True)
TRAIN = ["train", "--data", "客户 (1).csv", "--target", "churn", "data.test_path=测试.csv", "train.epochs=15"]


@pytest.fixture(scope="module")
def trained(new_project):
    project = new_project()
    ROWS[:500].to_csv(project.folder / "客户 (1).csv", index=False)
    NEW.to_csv(project.folder / "测试.csv", index=False)
    return project, project.json(*TRAIN)


@pytest.fixture
def predict(trained, capsys):
    def run(frame, *more, status=0, **saved_as):
        with chdir(trained[0].folder):
            frame.to_csv("new.csv", index=False, **saved_as)
            assert cli.run(["predict", trained[1]["run_id"], "new.csv", *more]) == status
        printed = capsys.readouterr()
        return pd.read_csv(io.StringIO(printed.out)) if printed.out else None, printed.err

    return run


def test_predictions_give_the_reported_score_which_beats_the_constant_model(trained, predict):
    result, (predicted, _) = trained[1], predict(NEW)
    assert list(predicted) == ["prediction", "probability_no", "probability_yes"]
    assert log_loss(NEW.churn, predicted.probability_yes) == pytest.approx(result["metrics"]["test_loss"], rel=1e-9)
    assert (predicted.prediction == NEW.churn).mean() == result["metrics"]["test_accuracy"]
    constant, linear = (result["baselines"][name]["test_loss"] for name in ("constant", "linear"))
    assert constant == pytest.approx(log_loss(NEW.churn, [(ROWS.churn[:500] == "yes").mean()] * 100), abs=0.005)
    assert max(linear, result["metrics"]["test_loss"]) < 0.6 * constant


@needs_an_older_processor
def test_the_same_bits_hold_through_reader_and_encoder_on_another_processor(trained):
    project, result = trained
    ROWS[:500].to_csv(project.folder / "german.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    assert (
        project.json(*TRAIN, "data.path=german.csv", env=OLDER_PROCESSOR)["weights_sha256"] == result["weights_sha256"]
    )


def test_columns_go_by_name_in_any_dialect_and_ids_are_carried(predict):
    shuffled = NEW.drop(columns="churn").assign(extra=1).iloc[:, ::-1]
    predicted, _ = predict(shuffled, "--id", "customer id", sep=";", decimal=",")
    assert predicted.pop("customer id").tolist() == NEW["customer id"].tolist()
    pd.testing.assert_frame_equal(predicted, predict(NEW)[0])
    assert len(predict(NEW[:0])[0]) == 0


def test_a_missing_column_and_unseen_categories_are_named(predict):
    assert "new.csv has no column income" in predict(NEW.drop(columns="income"), status=2)[1]
    predicted, said = predict(NEW.assign(city="Oslo"))
    assert len(predicted) == len(NEW)
    assert "in 100 rows, city has a category that training did not see, such as 'Oslo'" in said


def test_a_long_file_goes_through_in_chunks_and_a_late_error_leaves_the_old_output(trained, predict):
    long, output = pd.concat([NEW] * 700, ignore_index=True), trained[0].folder / "out.parquet"
    predict(long, "-o", "out.parquet")
    written = output.read_bytes()
    np.testing.assert_allclose(pd.read_parquet(output).probability_yes, np.tile(predict(NEW)[0].probability_yes, 700))
    long = long.astype({"visits": object})
    long.loc[69_999, "visits"] = "many"
    assert "row 70001, column visits" in predict(long, "-o", "out.parquet", status=2)[1]
    assert output.read_bytes() == written
    assert "overwrite the input" in predict(NEW, "-o", "new.csv", status=2)[1]


def test_text_that_looks_like_a_formula_stays_text(trained, predict):
    risky = NEW[:4].assign(**{"=key": ["=1+1", "@cmd", "-5", "plain"]})
    assert predict(risky, "--id", "=key")[0]["'=key"].tolist() == ["'=1+1", "'@cmd", "-5", "plain"]
    predict(risky, "--id", "=key", "-o", "out.xlsx")
    cell = openpyxl.load_workbook(trained[0].folder / "out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_the_mlflow_model_takes_rows_as_pandas_gives_them_and_can_be_registered(trained, predict, monkeypatch):
    import mlflow.pyfunc

    project, result = trained
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    model, expected = mlflow.pyfunc.load_model(result["model_uri"]), predict(NEW)[0]
    retyped = NEW.astype({"visits": float, "city": "category", "balance": "Float32", "active": "boolean"})
    for frame in (NEW, retyped, pd.read_csv(project.folder / "测试.csv")):
        pd.testing.assert_frame_equal(model.predict(frame), expected)
    assert len(model.predict(model.input_example)) == 1
    assert model.metadata.get_input_schema().input_names() == list(NEW)[1:-1]
    project.mlflow.create_registered_model("churn")
    assert project.mlflow.create_model_version("churn", result["model_uri"]).status == "READY"


def test_a_saved_model_runs_its_own_unchanged_copy_of_the_code(trained, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", trained[0].uri)
    predictor = mlflow.pyfunc.load_model(trained[1]["model_uri"]).unwrap_python_model().predictor
    for carried, installed in ((type(predictor), Predictor), (type(predictor.members[0].network), bp.Network)):
        assert carried is not installed
        assert inspect.getsource(inspect.getmodule(carried)) == inspect.getsource(inspect.getmodule(installed))


def test_a_model_of_several_members_predicts_their_weighted_mean(trained):
    with chdir(trained[0].folder):
        first = bp_pipelines.load_model(trained[1]["run_id"])
        bp_pipelines.train("data.bins=0", "data.ignore=[income]", "train.epochs=2", data=TRAIN[2], target="churn")
        second = bp_pipelines.load_model()
    shares = ((second, 0.25), (first, 0.75))
    both = Predictor(
        [replace(each, weight=each.weight * share) for model, share in shares for each in model.members]
    ).predict(NEW)
    mean = 0.25 * second.predict(NEW).probability_yes + 0.75 * first.predict(NEW).probability_yes
    np.testing.assert_allclose(both.probability_yes, mean)
    assert (both.prediction == "yes").tolist() == (mean > 0.5).tolist()


def test_the_model_is_served_where_bp_is_not_installed(trained, predict, tmp_path):
    project, result = trained
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (next(tmp_path.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "bin/python"
    assert subprocess.run([python, "-c", "import bp"], cwd=tmp_path, capture_output=True).returncode
    (uvicorn := tmp_path / "bin/uvicorn").write_text(f'#!/bin/sh\nexec {python} -m uvicorn "$@"')
    uvicorn.chmod(0o755)
    port = free_port()
    serve = ["models", "serve", "-m", result["model_uri"], "--env-manager", "local", "--port", port]
    server = project.start(
        *serve, program=[python, "-m", "mlflow"], env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    )

    def ask(rows):
        body = f'{{"dataframe_records": {rows.to_json(orient="records", date_format="iso")}}}'.encode()
        assert server.poll() is None, server.stderr.read()
        with suppress(OSError):
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
            )
            try:
                return json.load(urllib.request.urlopen(request))
            except urllib.error.HTTPError as refusal:
                assert refusal.code == 400
                return json.load(refusal)

    try:
        pd.testing.assert_frame_equal(pd.DataFrame(wait_for(lambda: ask(NEW))["predictions"]), predict(NEW)[0])
        refusal = ask(NEW[:3].assign(visits=[1, 2, "many"]))
        assert "row 2, column visits: 'many' is not a number" in refusal["message"]
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            process.kill()
    assert not [path for path in (project.folder / "mlruns").rglob("*") if path.suffix in (".pkl", ".pickle")]


def test_models_of_arrays_and_of_headerless_files(project, capsys):
    import mlflow.pyfunc

    result = bp_pipelines.train("train.epochs=3", data=project.write_arrays())
    x, model = np.load("data.npz")["x"], bp_pipelines.load_model()
    assert model.predict(x).prediction.dtype == np.int64
    logged = project.mlflow.get_logged_model(result.model_uri.removeprefix("models:/"))
    pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(logged.artifact_location).predict(x), model.predict(x))
    assert cli.run(["predict", "last", "data.npz", "-o", "out.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), model.predict(x))

    ROWS.to_csv("bare.csv", index=False, header=False)
    regression = bp_pipelines.train("train.epochs=3", data="bare.csv", target="3")
    assert "predicted_against_actual.png" in project.artifacts(regression.run_id)
    NEW.drop(columns="income").to_csv("new.csv", index=False, header=False)
    assert cli.run(["predict", "last", "new.csv", "-o", "out.csv"]) == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv"),
        bp_pipelines.load_model().predict(pd.read_csv("bare.csv", header=None)[500:]).reset_index(drop=True),
    )
    assert pd.read_csv("out.csv").prediction.between(0, 100_000).all()


def test_rarer_kinds_of_pandas_column_are_read_as_their_text(save):
    frame = customers()[["joined", "city", "income"]]
    model = least_squares_model(load(save(frame), "income"))
    cities = pd.arrays.ArrowExtensionArray(pa.array(frame.city).dictionary_encode())
    dressed = frame.assign(city=cities, joined=frame.joined.dt.to_period("D"))
    pd.testing.assert_frame_equal(model.predict(dressed), model.predict(frame))
    with pytest.warns(UserWarning, match="did not see"):
        model.predict(frame[:1].assign(city=pd.Series(["\ud800"], dtype=object)))


@pytest.mark.parametrize("name", ["客户 (1).csv", "测试.csv", "moved.csv"])
def test_predictions_never_overwrite_the_runs_own_data(trained, predict, name):
    folder = trained[0].folder
    shutil.copy(folder / "客户 (1).csv", folder / "moved.csv")
    before = (folder / name).read_bytes()
    assert "would overwrite the data that the model was trained on" in predict(NEW, "-o", name, status=2)[1]
    assert (folder / name).read_bytes() == before

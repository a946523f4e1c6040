"""A frame of pandas, Polars or Arrow is read by its names and its declared types, whichever way it comes in."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import mlflow.pyfunc
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bp_pipelines
from bp_pipelines import BPClassifier, BPRegressor, InputError
from bp_pipelines.api import estimators
from tests.tables import customers, least_squares_model, load, noise, predict_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = customers(120).drop(columns="customer id").astype({"visits": "category"})
X, Y = ROWS.drop(columns="churn"), ROWS.churn
TINY = {"epochs": 2, "hidden": [4], "folds": 2, "n_jobs": 1}


def in_polars(frame):
    return pl.from_pandas(frame.astype({"visits": str})).cast({"visits": pl.Categorical})


LIBRARIES = {
    "polars": in_polars,
    "lazy polars": lambda frame: in_polars(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
}


@pytest.fixture(scope="module")
def fitted():
    return BPClassifier(**TINY).fit(X, Y)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_model_and_is_matched_by_name(fitted, library):
    convert, expected = LIBRARIES[library], fitted.predict_proba(X)
    assert BPClassifier(**TINY).fit(convert(X), pl.Series(Y.tolist())).weights_sha256_ == fitted.weights_sha256_
    np.testing.assert_array_equal(fitted.predict_proba(convert(ROWS.iloc[:, ::-1])), expected)
    np.testing.assert_array_equal(fitted.model_.predict(convert(ROWS.iloc[:, ::-1])).iloc[:, 1:], expected)
    with pytest.raises(InputError, match="has no column income"):
        fitted.predict(convert(ROWS.drop(columns="income")))


def test_a_polars_frame_is_trained_on_evaluated_reproduced_and_served(project, monkeypatch):
    frame = in_polars(ROWS)
    run = bp_pipelines.train("train.epochs=2", data=frame, target="churn", quiet=True)
    model = bp_pipelines.load_model(run)
    assert {each.name: each.meaning.kind for each in model.inputs.columns}["visits"] == "category"
    assert bp_pipelines.evaluate(run, frame).metrics["loss"] == pytest.approx(run.metrics["test_loss"])
    assert bp_pipelines.reproduce(run, data=frame, quiet=True).identical
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    served = mlflow.pyfunc.load_model(run.model_uri)
    pd.testing.assert_frame_equal(served.predict(ROWS.iloc[:, ::-1]), model.predict(frame))


def test_lists_objects_and_very_wide_integers_are_read_as_in_pandas():
    odd = {"tags": [["a"], ["b"], []] * 40, "word": list("abc") * 40, "count": list(range(5)) * 24}
    frame = pl.DataFrame(odd, {"tags": pl.List(pl.String), "word": pl.Object, "count": pl.Int128})
    ours, theirs = (BPClassifier(**TINY).fit(each, Y) for each in (frame, pd.DataFrame(odd)))
    assert (ours.model_.inputs.names, ours.weights_sha256_) == (list(odd), theirs.weights_sha256_)


def test_whole_numbers_are_names_too():
    rows = noise(60)
    x = rows.iloc[:, :3].set_axis([2019, 2020, 2021], axis=1)
    model = BPRegressor(**TINY).fit(x, rows.y)
    np.testing.assert_array_equal(model.predict(x.iloc[:, ::-1]), model.predict(x))
    np.testing.assert_array_equal(model.predict(x.iloc[:, ::-1].rename(columns=str)), model.predict(x.to_numpy()))
    for other in ([2020, 2021, 2022], [1, 2, 3], list("abc")):
        with pytest.raises(InputError, match="has no column 2019"):
            model.predict(x.set_axis(other, axis=1))


@pytest.mark.parametrize("settings", [{}, {"ignore": ["t"]}], ids=["both used", "one ignored"])
def test_a_name_in_another_case_never_stands_in_for_its_twin(save, settings):
    rows = noise(60).rename(columns={"a": "T", "b": "t"})
    model = least_squares_model(load(save(rows), "y", **settings))
    pd.testing.assert_frame_equal(model.predict(rows.rename(columns={"c": "C"})), model.predict(rows))
    lacking = save(rows.drop(columns="T"), "new.csv")
    for read in (lambda: model.predict(pd.read_csv(lacking)), lambda: predict_file(model, lacking)):
        with pytest.raises(InputError, match="has no column T"):
            read()
    with pytest.raises(InputError, match="has no column T"):
        load(save(rows), "y", test_path=str(lacking), **settings)


def test_a_categorical_of_whole_numbers_is_a_category_or_classes(fitted, tmp_path):
    assert {each.name: each.meaning.kind for each in fitted.model_.inputs.columns}["visits"] == "category"
    ROWS.assign(y=pd.Categorical(np.arange(120) % 30)).to_parquet(path := tmp_path / "rows.parquet")
    data, told = load(path, "y"), load(path, "y", numeric=["visits"])
    assert [each.source.reading.columns["visits"].kind for each in (data, told)] == ["category", "number"]
    assert len(data.source.labels) == 30


def test_time_spans_in_a_column_that_was_numbers_stop(fitted):
    with pytest.raises(InputError, match=r"column income: '0 days 00:00:01'.* is not a number"):
        fitted.predict(X.assign(income=pd.Timedelta(1, "s").as_unit("ns")))


def test_a_gap_that_pandas_may_have_made_of_a_level_is_pointed_out(save):
    path = save(pd.DataFrame({"x": ["NA", "", "EU"] * 20, "y": [100.5, 0, 50] * 20}))
    model = least_squares_model(load(path, "y"))
    with pytest.warns(UserWarning, match="a gap may be its level 'NA'.*keep_default_na=False"):
        model.predict(pd.read_csv(path))
    with warnings.catch_warnings(action="error"):
        model.predict(pd.read_csv(path, keep_default_na=False))
    assert predict_file(model, save("x,z\n,1\nEU,1\n", "new.csv"))[1] == ""


def test_an_estimator_warns_of_a_dropped_column_and_of_a_leak():
    rows = customers(120)
    with pytest.warns(UserWarning) as caught:
        BPClassifier(**TINY, lr=0.05, overrides=["data.ignore=city"]).fit(
            rows.drop(columns="churn").assign(left=Y == "yes"), Y
        )
    dropped, leak = (str(each.message) for each in caught)
    assert "customer id (identifier" in dropped and "city" not in dropped
    assert "read almost exactly off left" in leak


def test_fits_on_threads_leave_the_warning_filters_alone():
    before, start = list(warnings.filters), threading.Barrier(2)

    def fit_many(x):
        start.wait()
        for _ in range(15):
            BPClassifier(**TINY).fit(x, Y).predict(x)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit_many, [X, noise(120).to_numpy()]))
    assert warnings.filters == before


def test_a_fit_that_raises_leaves_the_estimator_as_it_was():
    model = BPClassifier(**TINY).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(InputError, match="no column is left"):
        model.fit(pd.DataFrame({"constant": np.ones(120)}), Y.map({"yes": "A", "no": "B"}))
    assert (model.classes_.tolist(), model.predict(X).tolist()) == (["no", "yes"], before.tolist())


def test_class_weights_and_jobs_are_taken_as_in_scikit_learn(monkeypatch):
    def fit(class_weight, **more):
        return BPClassifier(**TINY | more, class_weight=class_weight).fit(X, Y)

    assert fit({"yes": 2, "no": 1, "maybe": 5}).weights_sha256_ == fit({"yes": 2}).weights_sha256_
    assert set(fit({"yes": 0}, epochs=60).predict(X)) == {"no"}
    for wrong, expected in [({"yes": 2, "noo": 1}, "names 'noo'"), ({"yes": 0, "no": 0}, "0 for every class")]:
        with pytest.raises(InputError, match=expected):
            fit(wrong)
    monkeypatch.setattr(estimators, "cores", lambda: 8)
    assert [estimators._threads(each) for each in (None, 3, -1, -2, -99)] == [8, 3, 8, 7, 1]

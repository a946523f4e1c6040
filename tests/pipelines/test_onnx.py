"""ONNX files, run in ONNX Runtime beside bp's own predictions."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp_pipelines
from bp_pipelines import BPClassifier, BPRegressor, InputError
from bp_pipelines.exporting.onnx.model import onnx_file
from tests.tables import customers, visits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = {"hidden": [12, 12], "epochs": 3, "folds": 2, "n_jobs": 1}


def table(rows):
    rng, frame = np.random.default_rng(rows), customers(rows).drop(columns="customer id")
    return frame.assign(
        joined=frame.joined + pd.to_timedelta(rng.integers(86_400, size=rows), "s"),
        city=frame.city.mask(rng.random(rows) < 0.1),
        shop=[f"s{number}" for number in rng.integers(330, size=rows)],
        floor=rng.choice(["1", "2", "07"], rows),
        stay=pd.to_timedelta(rng.integers(9000, size=rows), "s"),
        years=rng.uniform(0.1, 2, rows),
    )


ROWS = table(1500)
X, NEW = ROWS.drop(columns="churn"), table(60).drop(columns="churn")
NEW.loc[:5, ["city", "shop"]] = "unseen"
NEW.loc[6:9, ["joined", "income", "stay"]] = None
NEW.loc[10:12, "income"] = [-1e7, 1e7, -999]
NEW.loc[13:14, "city"] = ["N/A", " Lima"]
AMOUNT = np.abs(ROWS.visits + np.random.default_rng(0).normal(size=1500) * np.where(ROWS.city == "Lima", 4, 0.3))


def fed(frame, session):
    def values(column, kind):
        if kind == "tensor(string)":
            return column.astype(object).fillna("").astype(str).to_numpy(object)
        if column.dtype.kind in "mM":
            return (
                (column - (pd.Timestamp(0) if column.dtype.kind == "M" else pd.Timedelta(0)))
                .dt.total_seconds()
                .to_numpy()
            )
        return column.to_numpy(float)

    return {each.name: values(frame[each.name], each.type) for each in session.get_inputs()}


def run(content, frame):
    onnx.checker.check_model(model := onnx.load_from_string(content), full_check=True)
    assert {node.domain for node in model.graph.node} <= {"", "ai.onnx.ml"}
    session = onnxruntime.InferenceSession(content)
    feed = {"x": frame} if isinstance(frame, np.ndarray) else fed(frame, session)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True))


def check(model, frame=NEW, interval=None, content=None):
    found, expected = run(content or onnx_file(model, interval, "id"), frame), model.predict(frame, interval)
    if model.target.labels:
        assert found.pop("prediction").tolist() == expected.pop("prediction").astype(str).tolist()
    np.testing.assert_allclose(np.column_stack(list(found.values())), expected, rtol=1e-7, atol=1e-7)
    return found


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0.2, "overrides": ["data.missing=[-999]", "data.categorical=[floor]"]},
        {"norm": "layer", "residual": True, "activation": "gelu", "bins": 0, "overrides": ["model.output=sigmoid"]},
        {"norm": "rms", "activation": ["own", "tanh"], "formulas": {"own": "where(z > 0, z ** 1.5, exp(z) - 1)"}},
        {"loss": "perceptron", "hidden": [], "overrides": ["data.scale=standard", "data.lookup=false"]},
        {"loss": "squared", "overrides": ["train.dtype=float64", "data.bins=3"]},
    ],
    ids=["a threshold", "layer norm", "a formula", "perceptrons", "squared"],
)
def test_classes_agree(settings):
    check(BPClassifier(**SHORT | settings).fit(X, ROWS.churn).model_)


@pytest.mark.parametrize(
    ("settings", "y", "outputs"),
    [
        ({"epochs": 30}, AMOUNT, []),
        ({"scale_target": "log"}, AMOUNT, []),
        ({"exposure": "years", "power": 1.3}, AMOUNT * ROWS.years * (ROWS.visits > 2), []),
        ({"quantiles": [0.9, 0.1]}, np.maximum(AMOUNT - 3, 0), ["quantile_0.1", "quantile_0.9"]),
        ({}, np.c_[AMOUNT, ROWS.balance.fillna(0)], []),
    ],
    ids=["noise", "logarithms", "exposure", "quantiles", "two targets"],
)
def test_numbers_and_their_intervals_agree(settings, y, outputs):
    model = BPRegressor(**SHORT | settings).fit(X, y).model_
    assert list(check(model, interval=0.8)) == ["prediction", *outputs, "lower", "upper"]
    assert "epochs" not in settings or model.noise.members


def test_no_rows_give_no_predictions():
    model = BPRegressor(**SHORT).fit(X, AMOUNT).model_
    assert run(onnx_file(model, 0.9, "id"), NEW[:0])["lower"].shape == (0,)
    assert list(model.predict(NEW[:0], reasons=1)) == ["prediction", "reason_1", "effect_1"]


def test_an_unseen_id_has_its_wider_interval():
    rows = visits(60)
    model = BPRegressor(**SHORT | {"epochs": 60, "lr": 0.02}).fit(rows.drop(columns="y"), rows.y).model_
    found = check(model, pd.concat([rows[:1], visits(1, first=900)[:1]]), 0.8)
    assert np.diff(found["upper"] - found["lower"]) > 0


@pytest.fixture(scope="module")
def of_dates():
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(30_000, size=400), "h")
    model = BPRegressor(**SHORT).fit(pd.DataFrame({"day": days}), days.month).model_
    return model, onnx_file(model, None, "id")


@given(st.lists(st.integers(-5 * 10**9, 5 * 10**9), min_size=1, max_size=200))
def test_any_date_has_the_same_parts(of_dates, seconds):
    check(of_dates[0], pd.DataFrame({"day": pd.to_datetime([*seconds, 951782400], unit="s")}), content=of_dates[1])


def test_the_command_exports_a_sweeps_ensemble_and_a_model_of_arrays(project):
    ROWS[:400].to_csv("rows.csv", index=False)
    swept = ["data.bins=0,8", "model.hidden=[],[8]", "data.folds=2", "train.epochs=4", "cluster.parallel_trials=1"]
    sweep = bp_pipelines.sweep(swept, "data.ignore=[stay]", data="rows.csv", target="churn", quiet=True)
    assert len(sweep.ensemble) > 1
    project.run("export", "last", "-o", "model.onnx", "model.threshold=0.3")
    check(bp_pipelines.load_model(sweep, "model.threshold=0.3"), content=(project.folder / "model.onnx").read_bytes())
    assert json.loads({p.key: p.value for p in onnx.load("model.onnx").metadata_props}["labels"]) == ["no", "yes"]
    assert "for a regression" in project.run("export", "last", "-o", "model.onnx", "--interval", 0.9, status=2).stderr

    arrays = bp_pipelines.train("train.epochs=1", data=project.write_arrays(), quiet=True)
    check(bp_pipelines.load_model(arrays), np.load("data.npz")["x"])


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        (
            "remark",
            [f"it was {word} and late {n}" for n, word in enumerate(["good", "bad"] * 100)],
            "column remark into words",
        ),
        ("owner", ["a@example.com", "b@example.com"] * 100, "column owner has private levels"),
        ("prediction", np.arange(200) % 7, "column prediction has a name"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_its_columns_name(name, cells, cause):
    text = [name] if name == "remark" else None
    model = BPClassifier(**SHORT, text=text).fit(X[:200][["income"]].assign(**{name: cells}), ROWS.churn[:200]).model_
    with pytest.raises(InputError, match=cause):
        onnx_file(model, None, "id")

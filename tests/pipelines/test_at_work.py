"""What goes beside a prediction: its interval, its reasons, a word on drift, and the inputs for exported weights."""

import itertools
import math
import re
import warnings
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import bp_pipelines
from bp_pipelines import BPClassifier, BPRegressor, InputError
from bp_pipelines.inference import blocks_of_rows, reasons
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = {"hidden": [16, 16], "epochs": 20, "folds": 2, "bins": 4, "lr": 0.01}
KEYS = ("data.folds=2", "model.hidden=[16]", "train.epochs=10", "data.bins=0", "optimizer.lr=0.01")


def measurements(rows, seed, noisier=10):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd")).assign(site=rng.choice(list("NESW"), rows))
    return frame, frame.a + rng.normal(size=rows) * np.where(frame.site == "N", noisier, 1) * 0.3


def test_an_interval_covers_a_noisy_group_and_the_others_alike():
    new, y = measurements(20_000, 1)
    lower, upper = BPRegressor(**SHORT).fit(*measurements(3000, 0)).predict_interval(new, 0.9)
    assert y.between(lower, upper).groupby(new.site).mean().between(0.85, 0.95).all()


@pytest.mark.parametrize("seed", range(3))
def test_even_noise_gets_one_width(seed):
    new, y = measurements(5000, 9, noisier=1)
    lower, upper = BPRegressor(**SHORT).fit(*measurements(1500, seed, noisier=1)).predict_interval(new, 0.9)
    assert np.ptp(upper - lower) < 1e-9
    assert y.between(lower, upper).mean() == pytest.approx(0.9, abs=0.03)


def test_counts_get_wider_intervals_as_they_grow_and_no_negative_bound(project):
    def made(rows, seed):
        hour = (rng := np.random.default_rng(seed)).integers(24, size=rows)
        return pd.DataFrame({"hour": hour, "rides": rng.gamma(3, 0.2 + hour**2 / 3)})

    swept, new = ("model.dropout=0,0.1", "cluster.parallel_trials=1"), made(8000, 1)
    sweep = bp_pipelines.sweep(KEYS, swept, data=made(3000, 0), target="rides", quiet=True)
    for model in (sweep, sweep.best):
        found = bp_pipelines.load_model(model).predict(new, 0.9)
        assert found.lower.min() == 0
        assert new.rides.between(found.lower, found.upper).groupby(new.hour // 8).mean().min() > 0.85
        night, _, evening = (found.upper - found.lower).groupby(new.hour // 8).mean()
        assert evening > 8 * night
    served = mlflow.pyfunc.load_model(project.mlflow.get_logged_model(sweep.best.model_uri[8:]).artifact_location)
    both = served.predict(new[:50], params={"interval": 0.9, "reasons": 1})
    pd.testing.assert_frame_equal(both, bp_pipelines.load_model(sweep.best).predict(new[:50], 0.9, reasons=1))


def test_a_policy_that_seldom_claims_has_a_lower_bound_of_0_and_no_negative_quantile():
    risk, chance, size = np.random.default_rng(0).random((3, 4000))
    x, y = pd.DataFrame({"risk": risk}), (chance < 0.3 * risk**4) * (1000 + 100 * size)
    model = BPRegressor(loss="tweedie", **SHORT).fit(x, y)
    assert not model.predict_interval(x, 0.8)[0].any()
    assert model.metrics_["valid_total_ratio"] == pytest.approx(1, abs=0.15)
    assert BPRegressor(loss="quantile", **SHORT).fit(x, y).predict_quantiles(x).min() == 0


def shapley_values(model, row, value_of):
    """By their definition, through `predict` alone."""
    names, typical = model.inputs.names, model.typical_row().iloc[0]
    subsets = list(itertools.product([False, True], repeat=len(names)))
    mixed = pd.DataFrame([{n: row[n] if own else typical[n] for n, own in zip(names, s, strict=True)} for s in subsets])
    values, found = dict(zip(subsets, value_of(model.predict(mixed)), strict=True)), dict.fromkeys(names, 0.0)
    for subset, (place, name) in itertools.product(subsets, enumerate(names)):
        if not subset[place]:
            gain = values[(*subset[:place], True, *subset[place + 1 :])] - values[subset]
            found[name] += gain / len(names) / math.comb(len(names) - 1, sum(subset))
    return found


def effects(model, rows):
    found, numbers = model.predict(rows, reasons=99), range(1, len(model.inputs.names) + 1)
    return [{row[f"reason_{n}"]: row[f"effect_{n}"] for n in numbers} for _, row in found.iterrows()]


def log_odds(probabilities):
    return np.log(probabilities / (1 - probabilities))


ROWS = customers(600).drop(columns="customer id").astype({"joined": str})
ROWS["remark"] = [
    f"{mood} about call {n}" for n, mood in enumerate(np.where(ROWS.visits > 4, "very angry", "quite calm"))
]
X = ROWS.drop(columns="churn")


@pytest.mark.parametrize("task", ["two classes", "three classes", "claims"])
def test_effects_are_exact_shapley_values_on_a_small_table(task):
    if task == "claims":
        x = X.drop(columns="remark").assign(years=0.5 + X.visits % 3)
        model = BPRegressor(exposure="years", **SHORT).fit(x, X.visits * x.years).model_
    else:
        y = ROWS.churn if task == "two classes" else np.where(X.income > 70_000, "rich", ROWS.churn)
        model = BPClassifier(text=["remark"], **SHORT | {"epochs": 5}).fit(x := X, y).model_
    for (_, row), found in zip(x[:3].iterrows(), effects(model, x[:3]), strict=True):
        label = model.predict(row.to_frame().T).prediction.iloc[0]
        label = model.target.labels[model.decision.positive] if task == "two classes" else label
        value_of = (lambda p: p.prediction) if task == "claims" else lambda p: log_odds(p[f"probability_{label}"])  # noqa: B023
        assert found == pytest.approx(shapley_values(model, row, value_of), abs=1e-5)
        assert list(map(abs, found.values())) == sorted(map(abs, found.values()), reverse=True)


def test_on_a_wider_table_they_add_up_are_near_the_exact_ones_and_ignore_the_other_rows(project):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 10)), columns=list("abcdefghij"))
    wide.assign(y=wide.a * wide.b + 2 * np.maximum(wide.c + wide.d, 0) + wide.e).to_csv("rows.csv", index=False)
    swept = [
        "data.bins=0,8",
        "model.hidden=[16],[16,16]",
        "cluster.parallel_trials=1",
        "data.folds=2",
        "optimizer.lr=0.01",
    ]
    sweep = bp_pipelines.sweep(swept, "train.epochs=20", data="rows.csv", target="y", quiet=True)
    model = bp_pipelines.load_model(sweep)
    assert len(sweep.ensemble) > 1 and len(model.inputs.names) > reasons.MOST_EXACT
    found = pd.DataFrame(effects(model, wide))[wide.columns]
    typical = model.predict(model.typical_row()).prediction[0]
    assert found.sum(axis=1).to_numpy() == pytest.approx(model.predict(wide).prediction - typical, abs=1e-5)
    assert effects(model, wide[700:701])[0] == pytest.approx(found.iloc[700].to_dict(), abs=1e-12)
    exact = pd.DataFrame([shapley_values(model, row, lambda p: p.prediction) for _, row in wide[:10].iterrows()])
    assert np.abs(found[:10] - exact).mean(axis=None) < 0.05 * np.abs(exact).mean(axis=None)

    project.run("predict", "last", "rows.csv", "--reasons", 2, "-o", "out.csv")
    written = pd.read_csv("out.csv")
    assert list(written) == ["prediction", "reason_1", "effect_1", "reason_2", "effect_2"]
    assert written.reason_1.tolist() == found.abs().idxmax(axis=1).tolist()
    with pytest.raises(InputError, match="how many columns"):
        model.predict(wide, reasons=0)


def moved(model, rows):
    with warnings.catch_warnings(record=True, action="always") as said:
        model.predict(rows)
    return {
        found[1]: found[2]
        for each in said
        if (found := re.match("(.*) has moved from training: (.*)", str(each.message)))
    }


def test_predictions_and_reasons_have_the_same_bits_on_any_number_of_cores_and_threads(monkeypatch):
    model = BPRegressor(**SHORT | {"hidden": [128, 128], "epochs": 1}).fit(*measurements(300, 0)).model_
    new, found = measurements(9000, 1)[0], []
    for count in (1, 2, 5):
        monkeypatch.setattr(blocks_of_rows, "cores", lambda count=count: count)
        with threadpool_limits(count, "blas"):
            found.append((model.predict(new, 0.9).to_csv(), model.predict(new[:600], reasons=2).to_csv()))
    assert len(set(found)) == 1


def test_a_row_is_predicted_to_the_same_bits_alone_and_among_others():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=list("abc"))
    model = bp_pipelines.BPRegressor(epochs=2, overrides=["data.folds=10"]).fit(rows[:300], rows.a[:300] ** 2)
    alone = [model.predict(rows[place : place + 1])[0] for place in range(0, 3000, 100)]
    assert alone == list(model.predict(rows)[::100]) == list(model.predict(rows.astype(">f8"))[::100])


def test_columns_that_have_moved_are_named_but_not_in_a_few_rows():
    rows = customers(3000).drop(columns="customer id").assign(shop=lambda each: "s" + (each.index % 41).astype(str))
    model, new = (
        BPClassifier(**SHORT | {"epochs": 1}).fit(rows[:2000].drop(columns="churn"), rows.churn[:2000]),
        rows[2000:],
    )
    assert not moved(model, new)
    changed = new.assign(income=new.income * 4 / 3, visits=new.visits.mask(new.index % 2 == 0), city="Lima")
    changed["shop"] = "s" + (new.index % 41 // 2 * 2).astype(str)
    said = moved(model, changed.assign(joined=new.joined + pd.Timedelta(days=900)))
    assert set(said) == {"income", "visits", "city", "shop"}
    assert said["visits"].startswith("50% of its cells are empty, against 0%")
    assert said["city"].startswith("100% of its values are 'Lima'")
    assert not moved(model, changed[:30])


def test_the_manuals_example_runs_exported_weights_in_another_framework(project):
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    customers(300).to_csv("churn.csv", index=False)
    (code,), names = [each for each in re.findall(r"```python\n(.*?)```", page, re.S) if "encode" in each], {}
    exec(code.replace("Churn", "churn"), names)
    expected = names["model"].predict(names["rows"]).filter(like="probability")
    assert names["probabilities"] == pytest.approx(expected.to_numpy(), abs=1e-5)

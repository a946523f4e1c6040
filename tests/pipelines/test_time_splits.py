"""Rows in date order are split by time, with rolling folds, and the model that is kept learns from them all."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import bp_pipelines
from bp.problem import ALWAYS_LEARNT
from bp_pipelines import BPRegressor, InputError
from bp_pipelines.data import folds
from bp_pipelines.reporting.data_summary import describe
from tests.project import outcome
from tests.simulation import SimulatedExecutor, carry_on, create, simulate, trained
from tests.tables import load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = ["train.epochs=3", "model.hidden=[8]"]


def wandering(rows=300):
    """Its level is a random walk, so a row's neighbours in time give it away."""
    rng = np.random.default_rng(0)
    a, level = rng.normal(size=rows).round(2), rng.normal(size=rows).cumsum()
    return pd.DataFrame({"day": pd.date_range("2024-01-01", periods=rows), "a": a, "y": (level + a).round(2)})


def late_product():
    """A product that sells for 100 more comes only in the last tenth of the rows."""
    is_new = (np.arange(400) >= 360) & (np.arange(400) % 2 == 0)
    rows = wandering(400).assign(product=np.where(is_new, "new", "old"))
    return rows.assign(y=rows.a + 100 * is_new)


ROWS = wandering()
CLASSES = ROWS.assign(y=np.where(ROWS.a > 0, "up", "down"))


@pytest.mark.parametrize(
    ("rows", "settings", "column"),
    [
        (ROWS, {}, "day"),
        (ROWS[::-1], {}, "day"),
        (ROWS.assign(day=ROWS.day.mask(ROWS.index % 50 == 0)), {}, "day"),
        (ROWS, {"ignore": ["day"]}, "day"),
        (ROWS, {"valid_fraction": 0.2}, "day"),
        (ROWS.assign(born=ROWS.day.sample(frac=1, random_state=0).to_numpy()).iloc[:, ::-1], {}, "day"),
        (CLASSES, {}, "day"),
        (ROWS.sample(frac=1, random_state=0), {}, None),
        (ROWS.assign(day=ROWS.day[ROWS.index // 16].to_numpy()), {}, None),
        (ROWS, {"split_by_time": None}, None),
        (ROWS, {"folds": 5}, None),
        (ROWS.assign(shop=ROWS.index % 30), {"split_by_group": "shop"}, None),
        (CLASSES.assign(y=CLASSES.y.mask(CLASSES.index > 290, "late")), {}, None),
        (CLASSES.assign(y=CLASSES.y.mask(CLASSES.index > 150, "up")), {}, None),
    ],
)
def test_auto_takes_the_dates_that_the_rows_are_in_order_of(save, rows, settings, column):
    data = load(save(rows), "y", **{"folds": "auto", "split_by_time": "auto"} | settings)
    assert (data.config.split_by_time, data.config.refit) == (column, column is not None)
    assert ("the latest rows by day are held out" in "".join(describe(data))) is (column is not None)
    if column:
        days = rows.day.ffill().bfill().to_numpy()
        assert days[data.locate("train")[1]].max() < days[data.locate("test")[1]].min()


@pytest.mark.parametrize(("first", "step", "pattern"), [(45_292, 1, "excel"), (1_704_067_200, 3600, "unix")])
def test_numbers_in_order_that_may_be_dates_are_pointed_out(save, first, step, pattern):
    path, auto = save(ROWS.assign(day=first + step * ROWS.index)), {"folds": "auto", "split_by_time": "auto"}
    assert f"add 'data.dates={{day:{pattern}}}'" in "".join(describe(load(path, "y", **auto)))
    assert load(path, "y", dates={"day": pattern}, **auto).config.split_by_time == "day"


@given(st.lists(st.integers(0, 40), min_size=8, max_size=120), st.integers(1, 5))
def test_periods_are_in_order_none_is_empty_and_a_time_is_never_cut(times, count):
    times = np.array([*times, *range(count + 1)], float)
    found = folds.rolling(times, count, 0.3).astype(int)
    found[found == ALWAYS_LEARNT] = -1
    periods = pd.Series(times).groupby(found).agg(["min", "max"])
    assert periods.index.tolist() == list(range(-1, count))
    assert (periods["max"].to_numpy()[:-1] < periods["min"].to_numpy()[1:]).all()


def test_each_fold_learns_from_all_the_rows_before_it_and_the_encoder_sees_none_of_them(save):
    data = load(save(ROWS.assign(y=ROWS.index)), "y", folds="auto", split_by_time="day", scale_target=False)
    each = [data.dataset().fold(number) for number in range(3)]
    for fold in each:
        assert fold.train.y.ravel().tolist() == list(range(int(fold.valid.y.min())))
    assert [len(fold.valid) for fold in each] == pytest.approx([25.5] * 3, abs=1)
    (first_day, *_), last_known = (knots := data.encoder.inputs.columns[0].features[0].knots), knots[-1]
    assert last_known - first_day == each[0].valid.y.min() - 1


def test_the_test_score_is_of_the_order_of_the_next_periods(tmp_path, save):
    rows = wandering(1200)
    table, later = {"data": str(save(rows[:1000])), "target": "y"}, rows[1000:1150]
    (by_time, model), (at_random, _) = (
        trained(tmp_path, "train.updates=1500", *more, **table) for more in ([], ["data.split_by_time=null"])
    )
    error = np.sqrt(((model.predict(later).prediction - later.y) ** 2).mean())
    assert error / 2 < by_time.metrics["test_rmse"] < error * 2
    assert at_random.metrics["test_rmse"] < 0.6 * min(error, by_time.metrics["test_rmse"])


@pytest.mark.parametrize("more", [[], ["data.folds=1"], ["data.valid_fraction=0"]], ids=["folds", "one", "none"])
def test_the_model_learns_from_the_latest_rows_and_is_scored_before_that(tmp_path, save, more):
    table = {"data": str(save(late_product())), "target": "y"}
    settings = ["data.split_by_time=day", "train.epochs=150", *more]
    (run, model), (before, _) = (
        trained(tmp_path, *settings, f"data.refit={each}", **table) for each in ("auto", False)
    )
    next_day = pd.DataFrame({"day": "2025-02-04", "a": 0, "product": ["old", "new"]})
    assert model.predict(next_day).prediction.tolist() == pytest.approx([0, 100], abs=12)
    assert (run.refitted, before.refitted, run.metrics["test_rmse"] > 40) == (True, False, True)
    assert run.metrics.get("valid_loss") == before.metrics.get("valid_loss")


def test_a_table_that_is_merely_sorted_gets_the_very_model_of_a_random_split(tmp_path, save):
    table, settings = (
        {"kind": "run", "data": str(save(ROWS)), "target": "y"},
        ["train.updates=400", "data.test_fraction=0"],
    )
    by_time, at_random = (simulate(tmp_path, *settings, *more, **table) for more in ([], ["data.split_by_time=null"]))
    assert (by_time.refitted, by_time.weights_sha256) == (True, at_random.weights_sha256)


def test_a_column_that_begins_late_is_used_by_the_later_folds_and_the_baseline(tmp_path, save):
    late = np.where(ROWS.index < 185, np.nan, np.random.default_rng(1).normal(size=300))
    table = {"kind": "run", "data": str(save(ROWS.assign(late=late, y=np.nan_to_num(late)))), "target": "y"}
    run = simulate(tmp_path, "train.epochs=150", **table)
    assert min(run.folds[2].metrics["valid_r2"], run.baselines["linear"]["test_r2"], run.metrics["test_r2"]) > 0.7


def test_no_threshold_is_chosen_on_rows_of_one_class(tmp_path, save):
    table = {
        "kind": "run",
        "data": str(save(CLASSES.assign(y=CLASSES.y.mask(CLASSES.index > 150, "up")))),
        "target": "y",
    }
    with pytest.raises(InputError, match="validation rows, which have one class"):
        simulate(tmp_path, "data.split_by_time=day", "model.threshold=f1", **table)


def test_a_refit_learns_a_validation_file_but_never_a_test_file(tmp_path, save):
    rows = late_product()
    files = {name: save(part, f"{name}.csv") for name, part in [("old", rows[:300]), ("late", rows[300:])]}
    table, settings = {"data": str(files["old"]), "target": "y"}, ["data.refit=true", "train.epochs=40"]
    _, with_valid = trained(tmp_path, *settings, f"data.valid_path={files['late']}", **table)
    run, with_test = trained(tmp_path, *settings, f"data.test_path={files['late']}", **table)
    assert ("product" in with_valid.inputs.names, "product" in with_test.inputs.names) == (True, False)
    error = np.sqrt(((with_test.predict(rows[300:]).prediction - rows.y[300:]) ** 2).mean())
    assert (run.refitted, run.metrics["test_rmse"]) == (True, pytest.approx(error))


def test_a_refit_has_the_same_bits_after_any_crash_or_death_and_in_an_estimator(tmp_path, save):
    table = {"kind": "run", "data": str(save(ROWS)), "target": "y"}
    whole = simulate(tmp_path, *SHORT, "data.test_fraction=0", **table)
    for report in (14, 17, 23, 30):
        folder = create(tmp_path, *SHORT, "data.test_fraction=0", **table)
        carry_on(folder, SimulatedExecutor(room=3, deaths={report - 1}, crash_at=report))
        assert outcome(carry_on(folder).to_json()) == outcome(whole.to_json())
    estimator = BPRegressor(epochs=3, hidden=[8]).fit(ROWS.drop(columns="y"), ROWS.y)
    assert (whole.refitted, estimator.weights_sha256_) == (True, whole.weights_sha256)


def test_a_refit_on_ray_has_the_same_bits(project, ray_cluster, save):
    run = [f"data.path={save(ROWS)}", "data.target=y", *SHORT]
    assert outcome(project.untracked("run", *run)) == outcome(project.untracked("run", *run, env=ray_cluster))


def test_the_default_space_has_recipes_that_follow_a_trend_only_for_rows_in_order(tmp_path, save):
    def scales(rows):
        sweep = simulate(tmp_path, "sweep.trials=3", "train.epochs=1", data=str(save(rows)), target="y")
        return {each.params["data.scale"] for each in sweep.trials}

    assert (scales(ROWS), scales(ROWS.sample(frac=1, random_state=0))) == ({"quantile", "standard"}, {"quantile"})


def test_a_refitted_sweep_is_served_explained_reproduced_and_extended(project, monkeypatch):
    rows, one = late_product(), "cluster.parallel_trials=1"
    search = [*SHORT, "optimizer.lr=tag(log,interval(1e-6,0.1))", "sweep.halving=false", one]
    rows.to_csv("rows.csv", index=False)
    sweep = bp_pipelines.sweep(search, "sweep.trials=5", data="rows.csv", target="y", quiet=True)
    chosen = {sweep.best.trial, *(share.trial for share in sweep.ensemble)}
    assert {each.trial for each in sweep.trials if each.refitted} == chosen != set(range(5))
    assert bp_pipelines.resume(sweep.run_id, quiet=True) == sweep

    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    for result in (sweep, sweep.best):
        model = bp_pipelines.load_model(result.run_id)
        assert "product" in model.inputs.names
        pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(result.model_uri).predict(rows), model.predict(rows))
    assert project.json("export", "last", "-o", "w.safetensors")["weights_sha256"] == sweep.best.weights_sha256
    assert "member4.W1" in load_file("w.safetensors")
    assert bp_pipelines.evaluate(sweep, rows).learnt_rows == 400
    assert "learnt from these rows" in bp_pipelines.explain(sweep).notes[0]

    loser = next(each for each in sweep.trials if not each.refitted)
    for each in (sweep.best, loser):
        again = bp_pipelines.reproduce(each, quiet=True)
        assert (again.identical, again.weights_sha256) == (True, each.weights_sha256)
    longer = bp_pipelines.resume(sweep, "sweep.trials=7", one, quiet=True)
    fresh = simulate(project.folder / "other", *search, "sweep.trials=7", data="rows.csv", target="y")
    assert (longer.best.weights_sha256, longer.metrics) == (fresh.best.weights_sha256, fresh.metrics)
    assert bp_pipelines.reproduce(sweep, one, quiet=True).identical


def monthly_panel(growth):
    """Five years to learn from, and the next. The price may grow out of its range, and the season stays in its own."""
    rng, month = np.random.default_rng(0), np.repeat(np.arange(72), 15)
    price, season = 10 + growth * month + rng.normal(size=1080), rng.uniform(0, 9, 1080)
    y = 30 * price + 50 * np.sin(season) + rng.normal(0, 5, 1080)
    dates = pd.date_range("2019-01-01", periods=72, freq="MS")[month]
    rows = pd.DataFrame({"month": dates, "price": price.round(2), "season": season.round(2), "y": y.round(2)})
    return rows[:900], rows[900:]


def test_a_trend_that_later_rows_bear_out_is_followed_beyond_the_training_range(tmp_path, save):
    rows, later = monthly_panel(growth=0.5)
    run = ["train.updates=1500", "model.hidden=[32]", f"data.test_path={save(later, 'later.csv')}"]
    table = {"data": str(save(rows)), "target": "y"}
    followed, flat = (trained(tmp_path, *run, *more, **table)[0] for more in ([], ["data.trend=[]"]))
    assert "price" in followed.params["data.trend"] and "season" not in followed.params["data.trend"]
    assert followed.metrics["test_rmse"] < flat.metrics["test_rmse"] / 3


def test_a_trend_that_ends_is_not_followed(tmp_path, save):
    rows, _ = monthly_panel(growth=0.5)
    rows = rows.assign(y=rows.y - 30 * (rows.price - 25).clip(lower=0))
    assert trained(tmp_path, *SHORT, data=str(save(rows)), target="y")[0].params["data.trend"] == []


@pytest.mark.parametrize(
    ("name", "error"), [("pric", "did you mean price"), ("y", "has no column"), ("c", "is not one")]
)
def test_a_trend_must_name_an_input_that_is_a_number(save, name, error):
    with pytest.raises(InputError, match=error):
        load(save(monthly_panel(0)[0].assign(c=["p", "q"] * 450)), "y", trend=[name])

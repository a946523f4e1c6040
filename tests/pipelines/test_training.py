"""Ordinary requests that must not give a bad model in silence."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, recall_score
from sklearn.preprocessing import scale

from bp_pipelines import InputError, cli
from bp_pipelines.assessment.remarks import remarks
from bp_pipelines.reporting.data_summary import describe
from tests.simulation import SimulatedExecutor, carry_on, create, everything, simulate, trained
from tests.tables import load, rare_class

NEW = rare_class(4000, seed=1)
NO_VALIDATION = ("data.valid_fraction=0", "data.test_fraction=0")
QUICK = ("cluster.checkpoint_seconds=9", "model.hidden=[16]")


@pytest.fixture
def train(save, tmp_path):
    def run(frame, *overrides, target="y", **how):
        return trained(tmp_path, *overrides, data=str(save(frame)), target=target, **how)

    return run


def amounts(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(2, 1, rows).round(2)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=rows)})


def test_balanced_classes_find_most_of_a_rare_one_and_without_them_its_recall_is_told(train):
    _, model = train(rare_class(1500), "train.class_weight=balanced", "train.patience=10")
    assert recall_score(NEW.y, model.predict(NEW).prediction, pos_label="bad") > 0.55
    result, _ = train(rare_class(1500), "train.epochs=3")
    assert f"finds {result.metrics['test_recall']:.0%} of such test rows" in remarks(result)[-1]
    assert "model.threshold" in remarks(result)[-1]


def test_without_validation_rows_a_table_is_not_trained_into_its_noise(train):
    result, model = train(rare_class(1500), *NO_VALIDATION, "train.updates=1500")
    is_bad = NEW.y == "bad"
    assert log_loss(is_bad, model.predict(NEW).probability_bad) < log_loss(is_bad, np.full(len(NEW), is_bad.mean()))
    given, _ = train(rare_class(1500), *NO_VALIDATION, f"train.epochs={result.params['train.epochs']}")
    assert given.weights_sha256 == result.weights_sha256


@pytest.fixture(scope="module")
def probing_search(tmp_path_factory):
    rare_class(60).to_csv(path := tmp_path_factory.mktemp("table") / "rows.csv", index=False)
    search = (
        "model.hidden=[3] train.updates=80 optimizer.lr=0.003,0.01,0.1 sweep.method=tpe sweep.trials=3 sweep.wave=1"
    )

    def new():
        return create(tmp_path_factory.mktemp("outputs"), *NO_VALIDATION, *search.split(), data=str(path), target="y")

    return new, everything(new())


@settings(max_examples=3)
@given(st.data())
def test_no_fault_changes_the_length_that_is_found(probing_search, data):
    new, undisturbed = probing_search
    folder = new()
    for crash_at in data.draw(st.lists(st.integers(1, 120), min_size=1, max_size=2)):
        deaths, choose = data.draw(st.sets(st.integers(1, 90), max_size=3)), data.draw(st.randoms(use_true_random=True))
        carry_on(folder, SimulatedExecutor(3, choose.randrange, deaths, crash_at))
    assert everything(folder) == undisturbed


def test_the_linear_baselines_are_the_usual_ones_and_say_when_they_win(train, save):
    result, _ = train(amounts(400), "train.epochs=2")
    assert result.baselines["linear"]["test_rmse"] == pytest.approx(1, abs=0.2)
    assert remarks(result)[0].startswith("Least squares beats this model: its test rmse is")
    rows = rare_class(1000)
    result, _ = train(rows, "train.epochs=1", f"data.test_path={save(NEW, 'new.csv')}")
    reference = LogisticRegression().fit(scale(rows.iloc[:, :8]), rows.y)
    said = reference.predict_proba(((NEW.iloc[:, :8] - rows.iloc[:, :8].mean()) / rows.iloc[:, :8].std()).to_numpy())
    assert result.baselines["linear"]["test_loss"] == pytest.approx(log_loss(NEW.y, said), rel=0.01)


def test_a_sweep_follows_a_trend_past_the_end_of_a_year(save, tmp_path):
    days = np.arange(400)
    noise = np.random.default_rng(0).normal(0, 2, 400)
    path = save(pd.DataFrame({"date": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D"), "y": days + noise}))
    flat = QUICK[0], "data.trend=[]"
    sweep = simulate(tmp_path, "data.split_by_time=date", "sweep.trials=2", *flat, data=str(path), target="y")
    assert sweep.metrics["test_rmse"] < 3
    assert sweep.trials[0].metrics["valid_rmse"] > 10


def test_a_target_that_stands_alone_is_named_and_a_long_tail_is_not(save):
    rows = amounts(300)
    with pytest.raises(InputError, match=r"row 7, column y: 1e\+30 would swamp"):
        load(save(rows.assign(y=rows.y.mask(rows.index == 5, 1e30))), "y")
    assert (
        load(save(rows.assign(y=rows.y.mask(rows.index == 5, 1e30))), "y", missing=["1e+30"]).source.main.y.max() < 1e3
    )
    assert load(save(rows.assign(y=rows.x**3)), "y").count("train")
    told = "\n".join(describe(load(save(rows.assign(y=rows.y.mask(rows.index == 5, 3000))), "y")))
    assert "row 7, column y: 3000 makes up" in told


def test_a_students_xor_trains_on_all_four_rows_and_a_perceptron_fails_at_it(train, tmp_path):
    rows = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    result, model = train(rows, "+experiment=textbook")
    assert (model.predict(rows).prediction.tolist(), result.metrics["train_accuracy"]) == ([0, 1, 1, 0], 1)
    result, _ = trained(tmp_path, "data=xor", "model=perceptron", "train.target_loss=0")
    assert result.metrics["train_accuracy"] <= 0.75
    assert remarks(result)[0].startswith("It did not converge")


def test_several_targets_are_all_predicted_and_none_is_an_input(train, capsys):
    rows = amounts(300).assign(z=lambda frame: 1000 - 5 * frame.x, kind=["a", "b"] * 150)
    _, model = train(rows, "train.epochs=40", "data.folds=2", "data.scale=standard", target=["y", "z"])
    predicted = model.predict(rows, interval=0.9)
    assert model.inputs.names == ["x", "kind"]
    assert list(predicted) == [f"{word}_{name}" for word in ("prediction", "lower", "upper") for name in "yz"]
    assert min(predicted.prediction_y.corr(rows.y), predicted.prediction_z.corr(rows.z)) > 0.98
    with pytest.raises(InputError, match="Several targets must all be numbers"):
        train(rows, target=["y", "kind"])
    for twice in (["--target", "y", "data.target=z"], ["--data", "b.csv", "--target", "y"]):
        assert cli.run(["train", "--data", "a.csv", *twice]) == 2
        assert "twice" in capsys.readouterr().err


@pytest.mark.parametrize("scale_target", ["true", "log"])
def test_an_interval_covers_its_share_of_new_rows(train, scale_target):
    def made(rows, seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 3, rows)
        return pd.DataFrame({"x": x, "y": np.exp(x + rng.normal(0, 0.3, rows))})

    result, model = train(
        made(6000, 0),
        "train.epochs=30",
        "optimizer.lr=0.02",
        "data.bins=0",
        f"data.scale_target={scale_target}",
        *QUICK,
    )
    new = made(5000, 1)
    for level in (0.5, 0.9):
        predicted = model.predict(new, interval=level)
        is_covered = new.y.between(predicted.lower, predicted.upper)
        assert is_covered.mean() == pytest.approx(level, abs=0.04)
    assert result.metrics["valid_rmse"] == pytest.approx(
        np.sqrt(((predicted.prediction - new.y) ** 2).mean()), rel=0.15
    )
    if scale_target == "log":  # which fits these proportional errors, so large values are covered too
        assert is_covered[new.x > 2.5].mean() > 0.82
        with pytest.raises(InputError, match=r"row 2, column y: -1 .*has no logarithm"):
            train(made(50, 0).assign(y=np.arange(50) / 2 - 1), "data.scale_target=log")


def test_a_threshold_is_chosen_out_of_fold_and_an_ensemble_has_its_own(train):
    plain, plain_model = train(rare_class(1000), "train.epochs=5", *QUICK)
    result, model = train(rare_class(1000), "train.epochs=5", "model.threshold=f1", *QUICK)
    assert (result.positive, result.weights_sha256) == ("bad", plain.weights_sha256)
    assert result.metrics["valid_f1"] > plain.metrics["valid_f1"] + 0.1
    search = "optimizer.lr=0.003,0.03", "sweep.metric=valid_average_precision"
    sweep, ensemble = train(rare_class(1000), "train.epochs=5", "model.threshold=f1", *search, *QUICK, kind="sweep")
    assert sweep.best.metrics["valid_average_precision"] == max(
        t.metrics["valid_average_precision"] for t in sweep.trials
    )
    for threshold, each in [(result.threshold, model), (sweep.threshold, ensemble)]:
        predicted = each.predict(NEW)
        assert ((predicted.prediction == "bad") == (predicted.probability_bad >= threshold)).all()
        assert f1_score(NEW.y, predicted.prediction, pos_label="bad") > 0.2
    assert f1_score(NEW.y, plain_model.predict(NEW).prediction, pos_label="bad") < 0.1


def test_trials_with_other_class_weights_are_not_ranked_by_loss(train):
    sweep, _ = train(rare_class(600), "train.class_weight=null,balanced", "train.epochs=4", *QUICK, kind="sweep")
    assert (sweep.rankings[0].metric, sweep.best.params["train.class_weight"]) == (
        "valid_balanced_accuracy",
        "balanced",
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.threshold=0.3", r"did you mean model\.threshold\?"),
        ("data.cutoff=0.3", "unknown key data.cutoff: data has name, path"),
        ("data.positive=worse", "choose bad or good"),
        ("model.threshold=f1 data.valid_fraction=0", "chosen on validation rows"),
        ("model.threshold=1.5", "model.threshold=1.5 is not valid"),
    ],
)
def test_a_wrong_request_says_what_is_wrong(train, overrides, message):
    with pytest.raises(InputError, match=message):
        train(rare_class(100), *overrides.split())

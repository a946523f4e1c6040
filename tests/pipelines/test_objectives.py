"""Counts, amounts and quantiles, beside scikit-learn's own deviances and linear models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import bp
import bp_pipelines
from bp.objectives import Objective
from bp.problem import Dataset, Rows
from bp.targets import Target
from bp.training import Trainer, initial_state
from bp_pipelines import BPRegressor, InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
POWERS = {"poisson": 1, "tweedie": 1.3, "gamma": 2}
SHORT = ("data.folds=2", "model.hidden=[16]", "train.updates=400", "data.bins=0", "optimizer.lr=0.01")
ALONE = "cluster.parallel_trials=1"


def policies(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, rows).round(), "area": rng.choice(["town", "farm"], rows)})
    frame["years"] = rng.uniform(0.05, 3, rows)
    mean = frame.years * np.exp(-frame.age / 40 + (frame.area == "town"))
    return frame.assign(claims=rng.poisson(mean)), mean


def objective_of(loss):
    return Objective.of(Target.numbers(1), loss, power=1.3 if loss == "tweedie" else None)


@given(st.sampled_from([*POWERS, "quantile"]), st.integers(0, 99))
def test_a_loss_is_scikit_learns_and_its_error_is_its_slope(loss, seed):
    rng, objective = np.random.default_rng(seed), objective_of(loss)
    y = rng.gamma(1, 5, (30, 1)) * (rng.random((30, 1)) < (1 if loss == "gamma" else 0.6))
    z, wanted = rng.normal(1, 2, (30, objective.units)), objective.wanted_outputs(y, "float64")
    losses, delta = objective.loss_and_delta(z, wanted)
    if loss == "quantile":
        expected = sum(
            mean_pinball_loss(y, each, alpha=level) for each, level in zip(z.T, (0.05, 0.5, 0.95), strict=True)
        )
    else:
        expected = mean_tweedie_deviance(y, np.exp(z), power=POWERS[loss]) / 2
    assert losses.mean() == pytest.approx(expected)
    above, below = (objective.loss_and_delta(z + step, wanted)[0] for step in (1e-6, -1e-6))
    assert delta.sum(axis=1) == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("engine", ["cpu", "numpy"])
def test_a_linear_model_with_an_exposure_and_weights_is_scikit_learns(loss, engine):
    rng, power = np.random.default_rng(0), POWERS[loss]
    x, (exposure, weights) = rng.normal(size=(200, 2)), rng.uniform(0.2, 3, (2, 200))
    y = rng.gamma(2, exposure * np.exp(x @ [0.5, -0.3] + 1) / 2)
    rows, optimizer = Rows(x, y[:, None], weights, exposure=exposure), bp.Optimizer(lr=0.05, schedule="cosine")
    plan = bp.Plan(bp.Network.of((2, 1)), objective_of(loss), optimizer, 0, engine, "zeros", 400, 200, dtype="float64")
    *_, last = (trainer := Trainer(plan, Dataset(rows, rows), initial_state(plan))).run()
    theirs = TweedieRegressor(power=power, alpha=0, tol=1e-10).fit(x, y / exposure, weights * exposure ** (2 - power))
    assert trainer.state().weights == pytest.approx([*theirs.coef_, theirs.intercept_], abs=1e-5)
    deviance = mean_tweedie_deviance(y, exposure * theirs.predict(x), sample_weight=weights, power=power)
    assert [last["train_loss"], last["valid_loss"]] == pytest.approx([deviance / 2] * 2)


def test_claims_for_each_year_of_cover(project):
    (rows, _), (new, mean) = policies(3000), policies(1000, seed=1)
    rows.to_csv("rows.csv", index=False)
    new.to_csv("new.csv", index=False)
    table = "--data", "rows.csv", "--target", "claims"
    assert "model.loss=poisson" in project.run("train", *table, status=2).stderr
    swept = "model.dropout=0,0.2", "data.test_path=new.csv", "data.exposure=years", ALONE
    sweep = project.json("sweep", *table, *SHORT, *swept)
    model = bp_pipelines.load_model(sweep["run_id"])
    predicted = model.predict(new).prediction
    assert np.mean(np.abs(predicted / mean - 1)) < 0.15
    assert model.predict(new.assign(years=2 * new.years)).prediction.to_numpy() == pytest.approx(2 * predicted)
    assert sweep["metrics"]["test_deviance"] == pytest.approx(mean_tweedie_deviance(new.claims, predicted, power=1))
    assert sweep["metrics"]["valid_loss"] == pytest.approx(sweep["metrics"]["test_loss"], rel=0.15)

    found = bp_pipelines.evaluate(sweep["best"]["run_id"], new, against=sweep["trials"][1]["run_id"])
    constant = new.years * rows.claims.sum() / rows.years.sum()
    assert found.metrics["loss"] == pytest.approx(sweep["best"]["metrics"]["test_loss"])
    assert found.baselines["constant"]["deviance"] == pytest.approx(
        mean_tweedie_deviance(new.claims, constant, power=1)
    )
    assert found.baselines["linear"]["deviance"] == pytest.approx(
        mean_tweedie_deviance(new.claims, mean, power=1), rel=0.02
    )
    assert found.against.score == "loss"
    assert {each.name for each in bp_pipelines.explain(sweep["run_id"]).columns} == {"age", "area"}
    assert model.encode(new).shape[1] == 3
    assert bp_pipelines.reproduce(sweep["run_id"], ALONE, quiet=True).identical
    with pytest.raises(InputError, match=r"row 3, column years: .* is a gap or negative"):
        model.predict(new.assign(years=new.years.mask(new.index == 3)))
    with pytest.raises(InputError, match=r"column claims: -1 .*does not suit model\.loss=poisson"):
        bp_pipelines.evaluate(sweep["run_id"], new.assign(claims=new.claims - 1))


@pytest.mark.parametrize(
    ("keys", "change", "cause"),
    [
        (["model.loss=poisson"], {"claims": -2}, r"row 9, column claims: -2 does not suit .* 0 or more"),
        (["model.loss=gamma"], {}, r"row \d+, column claims: 0 .* above 0.*model\.loss=tweedie"),
        (["data.exposure=years"], {"years": 0}, "row 9, column years: 0 is no exposure"),
        (["data.exposure=years"], {"years": None}, "row 9, column years: .* is a gap"),
        (["data.exposure=years", "model.loss=squared"], {}, "data.exposure needs"),
        (["data.exposure=years", "data.weight=years"], {}, "both name years"),
        (["model.loss=tweedie", "model.power=2"], {}, "model.power=2 is not valid"),
        (["model.loss=poisson", "data.scale_target=log"], {}, "leave data.scale_target out"),
        (["model.loss=quantile", "data.task=classification"], {}, "needs a number"),
        (["model.quantiles=[0,0.5]"], {}, "model.quantiles=.* is not valid"),
    ],
)
def test_what_does_not_suit_a_loss_is_refused_with_its_cause(project, keys, change, cause):
    rows = policies(60)[0]
    for name, value in change.items():
        rows.loc[7, name] = value
    rows.to_csv("rows.csv", index=False)
    with pytest.raises(InputError, match=cause):
        bp_pipelines.train(keys, data="rows.csv", target="claims", quiet=True)


def test_quantiles_cover_their_shares_and_never_cross(project):
    def made(rows, seed):
        x, noise = np.random.default_rng(seed).random((2, rows))
        return pd.DataFrame({"x": x, "y": 100 + 50 * x * -np.log(noise)})

    swept = "model.quantiles=[0.9,0.1,0.11]", "model.dropout=0,0.1", ALONE
    sweep, new = bp_pipelines.sweep(SHORT, swept, data=made(3000, 0), target="y", quiet=True), made(4000, 1)
    predicted = bp_pipelines.load_model(sweep).predict(pd.concat([new, pd.DataFrame({"x": [-50, 50]})]))
    assert list(predicted) == ["prediction", "quantile_0.1", "quantile_0.11", "quantile_0.9"]
    assert (np.diff(predicted.iloc[:, [1, 2, 0, 3]]) >= 0).all()
    found, levels = bp_pipelines.evaluate(sweep, new), (0.1, 0.11, 0.9)
    assert [found.metrics[f"coverage_{level}"] for level in levels] == pytest.approx(levels, abs=0.04)
    assert np.mean(new.y < predicted.prediction[:-2]) == pytest.approx(0.5, abs=0.04)
    losses = [mean_pinball_loss(new.y, predicted[f"quantile_{level}"][:-2], alpha=level) for level in levels]
    assert found.metrics["pinball"] == pytest.approx(np.mean(losses))
    assert found.metrics["pinball"] < found.baselines["constant"]["pinball"]


def test_the_estimator_and_plain_arrays_take_them():
    rows, mean = policies(2000)
    x, short = rows.drop(columns="claims"), {"hidden": [16], "epochs": 15, "folds": 2, "bins": 0, "lr": 0.01}
    assert (
        np.mean(
            np.abs(BPRegressor(loss="poisson", exposure="years", **short).fit(x, rows.claims).predict(x) / mean - 1)
        )
        < 0.2
    )
    quantiles = BPRegressor(quantiles=[0.2, 0.5], **short).fit(x, mean)
    assert quantiles.predict(x).tolist() == quantiles.predict_quantiles(x)[:, 1].tolist()
    untrained = bp.fit(np.zeros((4, 1)), [0, 1000, 3000, 0], loss="poisson", epochs=1)
    assert untrained.predict(np.zeros((1, 1))) == pytest.approx(1000, rel=0.01)

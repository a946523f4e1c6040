"""Formulas and architectures through the config, the store and a saved model."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import bp_pipelines
from bp import parsing
from bp_pipelines import BPClassifier, BPRegressor, InputError
from bp_pipelines.config.request import Request, build_space
from tests.project import outcome, wait_for
from tests.simulation import SimulatedExecutor, carry_on, create, simulate, trained

PAGE = Path(__file__).parents[2] / "docs" / "formulas.md"
LOPSIDED = "formulas.lopsided=where(a < y, 4 * (y - a), a - y)"
MISH = "formulas.mish=z * tanh(softplus(z))"
EVERYTHING = [
    MISH,
    LOPSIDED,
    "formulas.steps=where(t < 0.8, 1, 0.1)",
    "optimizer.schedule=steps",
    "model.loss=lopsided",
]
EVERYTHING += ["model.hidden=[16,16]", "model.activation=[mish,relu]", "model.dropout=[0,0.1]", "model.norm=layer"]
EVERYTHING += ["model.residual=true", "optimizer.clip=1", "optimizer.warmup=0.1"]


def prices(rows=600, unit=1.0, seed=0):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"a": a, "b": b, "y": unit * (50 + 10 * a + 5 * noise)})


def lopsided(predicted, y):
    return np.where(predicted < y, 4 * (y - predicted), predicted - y).mean()


def test_the_pages_commands_give_what_it_says(project):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.S))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "identical"
    sweep, leaky, deep = (json.loads(Path(f"{name}.json").read_text()) for name in ("sweep", "leaky", "deep"))
    assert len({each["weights_sha256"] for each in sweep["trials"]}) == 12 and sweep["metrics"]["test_accuracy"] > 0.9
    assert len(sweep["rankings"][0]["places"]) == 4 and not sweep["ensemble"]
    assert [each["params"]["formulas.leaky"] for each in leaky["trials"]] == ["max(z, 0.01 * z)", "max(z, 0.3 * z)"]
    assert list(deep["diagnosis"]) == ["not_learnt", "vanishing"]
    assert "model.norm=layer" in " ".join(deep["notes"]) and "may be enough" not in " ".join(deep["notes"])

    loser = next(each for each in sweep["trials"] if each["trial"] != sweep["best"]["trial"])
    for run, is_shown in ((deep, True), (sweep["best"], True), (loser, False)):
        curves = project.mlflow.get_run(run["run_id"]).data.metrics.keys() & {"gradient_norm/4", "idle_units/3"}
        assert (len(curves), "layers.png" in project.artifacts(run["run_id"])) == (2 * is_shown, is_shown)
    first, last = (project.curve(deep["run_id"], f"gradient_norm/{layer}") for layer in (1, 9))
    assert [epoch for epoch, _ in first][:10] == list(range(1, 11)) and first[0][1] < 1e-3 * last[0][1]


def test_everything_at_once_resumes_on_two_workers_exports_goes_on_and_is_served_without_bp(project, ray_cluster):
    prices().to_csv("train.csv", index=False)
    (test := prices(200, seed=1)).to_csv("test.csv", index=False)
    run = ["data.path=train.csv", "data.target=y", "data.test_path=test.csv", *EVERYTHING, "data.folds=2"]
    run += ["train.epochs=600", "train.batch_size=128", "cluster.checkpoint_seconds=0.01"]
    alone = project.untracked("run", *run)
    process = project.start("train", *run)
    wait_for(lambda: list(project.folder.glob("outputs/*/checkpoints/0/*/*.safetensors")))
    process.send_signal(signal.SIGTERM)
    project.finish(process, status=143)
    resumed = project.json("resume", "last", "cluster.workers=2", "cluster.checkpoint_seconds=5", env=ray_cluster)
    assert outcome(resumed) == outcome(alone)

    predicted = bp_pipelines.load_model("last").predict(test).prediction
    assert resumed["metrics"]["test_loss"] == pytest.approx(lopsided(predicted, test.y))
    assert bp_pipelines.evaluate("last", "test.csv").metrics["lopsided"] == pytest.approx(lopsided(predicted, test.y))
    served = "import sys, mlflow, pandas; sys.modules['bp'] = sys.modules['bp_pipelines'] = None\n"
    served += f"mlflow.set_tracking_uri({project.uri!r}); model = mlflow.pyfunc.load_model({resumed['model_uri']!r})\n"
    served += "print(model.predict(pandas.read_csv('test.csv')[['a', 'b']]).prediction.tolist())"
    printed = subprocess.run([sys.executable, "-c", served], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == pytest.approx(predicted.tolist())

    project.run("export", "last", "-o", "w.safetensors")
    tensors = load_file("w.safetensors")
    assert (tensors["member1.gain2"] != 1).all() and tensors["member0.shift1"].all()
    assert sum(each.size for each in tensors.values()) == 2 * resumed["parameters"]
    further = bp_pipelines.train(f"model.init_from={resumed['run_id']}", "train.epochs=1", data="train.csv")
    assert (further.params["model.norm"], further.params["formulas.mish"]) == ("layer", "z * tanh(softplus(z))")
    assert list(further.layers().index) == [1]
    with pytest.raises(InputError, match=r"keeps its run's formulas\.mish"):
        bp_pipelines.train(f"model.init_from={resumed['run_id']}", "formulas.mish=z", data="train.csv")


@pytest.mark.parametrize("launch", [bp_pipelines.train, bp_pipelines.sweep])
def test_a_reproduction_keeps_the_stored_steps_when_a_later_bp_would_write_others(project, monkeypatch, launch):
    grid = ["optimizer.lr=0.01,0.02", "cluster.parallel_trials=1"] if launch is bp_pipelines.sweep else []
    first = launch(MISH, "model.activation=mish", "model.hidden=[8]", "train.epochs=2", *grid)
    today = parsing.formula
    monkeypatch.setattr(parsing, "formula", lambda text, *more: replace(today(text, *more), slope=0))
    assert bp_pipelines.reproduce(first, "cluster.parallel_trials=1").identical


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("scaling", ["true", "log"])
def test_a_lopsided_loss_finds_its_quantile_in_any_units(tmp_path, save, unit, scaling):
    settings = [LOPSIDED, "model.loss=lopsided", f"data.scale_target={scaling}", "data.folds=1", "train.epochs=40"]
    result, model = trained(tmp_path, *settings, "data.bins=0", data=str(save(prices(1500, unit))), target="y")
    test = prices(2000, unit, seed=1)
    assert np.mean(model.predict(test).prediction > test.y) == pytest.approx(0.8, abs=0.05)
    assert result.metrics["valid_loss"] == pytest.approx(result.metrics["valid_lopsided"], rel=1e-4)
    assert not result.diagnosis


@pytest.mark.parametrize("positive", ["high", "low"])
def test_a_formula_on_two_classes_is_about_the_positive_one(tmp_path, save, positive):
    rows = prices().assign(y=lambda frame: np.where(frame.y > 50, "high", "low"))
    missing_costs_more = "formulas.wary=-9 * y * log(a) - (1 - y) * log(1 - a)"
    settings = [missing_costs_more, "model.loss=wary", f"data.positive={positive}", "train.epochs=20", "data.folds=1"]
    _, model = trained(tmp_path, *settings, data=str(save(rows)), target="y")
    assert np.mean(model.predict(rows).prediction == positive) > 0.6


def test_a_sweep_is_ranked_and_ensembled_by_a_formula_that_not_all_its_trials_train_on(tmp_path, save):
    space = ["model.loss=squared,lopsided", "seed=0", "model.width=8,16", "train.epochs=30", "data.folds=2"]
    by = {"data": str(save(prices())), "target": "y"}
    sweep = simulate(tmp_path, LOPSIDED, *space, "sweep.metric=valid_lopsided", **by)
    losses = [sweep.trials[place.trial].params["model.loss"] for place in sweep.rankings[0].places]
    assert losses == ["lopsided", "lopsided", "squared", "squared"]
    assert (
        sum(each.weight for each in sweep.ensemble if sweep.trials[each.trial].params["model.loss"] == "lopsided") > 0.7
    )
    assert sweep.metrics["test_lopsided"] < sweep.best.baselines["linear"]["test_lopsided"]


def test_a_formula_that_a_trial_does_not_use_makes_no_second_trial(tmp_path):
    space = ["formulas.leaky=max(z, 0.1 * z),max(z, 0.2 * z)", "model.activation=relu,leaky", "train.epochs=1"]
    trials = simulate(tmp_path, *space, "model.hidden=[4]").trials
    assert [each.params.get("formulas.leaky") for each in trials] == [None, "max(z, 0.1 * z)", "max(z, 0.2 * z)"]


def test_every_new_key_can_be_swept_and_changes_the_weights(tmp_path):
    keys = {"model.norm": "null,layer,rms", "model.residual": "false,true", "model.label_smoothing": "0,0.1"}
    keys |= {"model.activation": "relu,[relu,tanh]", "model.dropout": "0.1,[0.1,0.3]", "optimizer.clip": "null,0.01"}
    keys |= {"optimizer.warmup": "0,0.5", "optimizer.schedule": "cosine,linear"}
    for key, values in keys.items():
        trials = simulate(
            tmp_path, f"{key}={values}", "model.hidden=[8,8]", "train.epochs=1", "sweep.ensemble=false"
        ).trials
        assert len({each.weights_sha256 for each in trials}) == len(re.sub(r"\[.*\]", "", values).split(",")), key


def test_the_plain_experiment_has_none_of_the_extras(tmp_path, save):
    rows = prices().assign(day=pd.date_range("2020-01-01", periods=600))
    result, model = trained(tmp_path, "+experiment=plain", "train.epochs=2", data=str(save(rows)), target="y")
    expected = {
        "data.scale": "standard",
        "data.bins": 0,
        "model.init": "glorot",
        "model.dropout": 0,
        "optimizer.lr": 0.001,
    }
    expected |= {"optimizer.schedule": "constant", "optimizer.name": "adam", "optimizer.beta2": 0.999}
    expected |= {"optimizer.l1": 0, "optimizer.l2": 0, "optimizer.weight_decay": 0}
    assert expected.items() <= result.params.items()
    assert (len(model.members), result.refitted) == (1, False)


@pytest.mark.parametrize(
    ("overrides", "kinds", "key"),
    [
        ("model.hidden=[32]", [], ""),
        ("model.depth=8 model.width=32 model.activation=sigmoid", ["vanishing"], "model.norm=layer"),
        ("model.depth=8 model.width=32 model.activation=sigmoid model.norm=layer model.residual=true", [], ""),
        ("optimizer=sgd optimizer.lr=3", ["not_learnt", "dead"], "a lower optimizer.lr"),
        ("model.init=zeros", ["not_learnt", "dead"], "model.init=auto"),
        ("optimizer.lr=1e-9", ["not_learnt"], "another optimizer.lr"),
        (
            "optimizer=sgd optimizer.lr=1e4 model.loss=squared model.activation=identity",
            ["exploding"],
            "optimizer.clip",
        ),
    ],
)
def test_trouble_is_told_in_words_with_the_keys_that_help(tmp_path, overrides, kinds, key):
    result = carry_on(
        create(tmp_path, *overrides.split(), "train.epochs=15", "cluster.checkpoint_seconds=9", kind="run")
    )
    assert list(result.diagnosis) == kinds
    assert key in " ".join(result.diagnosis.values())


def test_a_trial_that_lost_is_told_of_in_the_summary_and_in_its_description(project):
    said = project.run("sweep", "optimizer.lr=0.01,1e-9,2e-9", "model.hidden=[8]", "train.epochs=3").stdout
    assert re.search(r"Trial 1 \(lr=1e-09\): It did not learn.* So it was with trial 2\.", said)
    descriptions = {run.info.run_name: run.data.tags["mlflow.note.content"] for run in project.runs()}
    assert "did not learn" in descriptions["#1 lr=1e-09"] and "did not learn" not in descriptions["#0 winner lr=0.01"]


def test_a_run_that_diverges_still_has_its_curves_by_layer(project):
    diverging = ["optimizer=sgd", "optimizer.lr=1e4", "model.loss=squared", "model.activation=identity"]
    run = project.json("train", *diverging, status=1)
    assert project.curve(run["run_id"], "gradient_norm/1") and "layers.png" in project.artifacts(run["run_id"])


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["formulas.f=z * w"], "in the formula f, at character 5: unknown name w"),
        (["formulas.f=a * 2", "model.activation=f"], "at character 1: a is the wrong variable"),
        (["formulas.f=log(z)", "model.activation=f"], "no finite value at z = 0"),
        (["formulas.f=t - 1", "optimizer.schedule=f"], "is -1 at t = 0"),
        (["formulas.f=a > y", "model.loss=f"], "can be a metric but not a loss"),
        (["formulas.f=y * log(a)", "model.loss=f"], "does not reward a prediction for being near y"),
        (["formulas.f=z,z * z"], "formulas.f has no effect until model.activation"),
        (["formulas.relu=z"], "formulas.relu has the name of something built in"),
        (["formulas.my-idea=z"], "a formula's name is a letter and then"),
        ([MISH, "model.activation=mishh"], "did you mean mish?"),
        (["model.activation=z*z"], "define formulas.NAME"),
        ([LOPSIDED, "sweep.metric=lopsided"], "did you mean valid_lopsided?"),
        (["formulas.f=a - y,y - a", "sweep.metric=valid_f"], "must be one formula for all the trials"),
        (["model.activation=[relu,tanh,relu]"], "model.activation lists 3 values for 2 hidden layers"),
        (["model.dropout=[0.1]"], "model.dropout lists 1 values for 2 hidden layers"),
        (["model.norm=batch"], "layer"),
        (["model.loss=perceptron", "model.label_smoothing=0.1"], "model.label_smoothing needs classes"),
        (["optimizer.clip=0"], "optimizer.clip=0 is not valid"),
    ],
)
def test_a_mistake_stops_the_job_before_it_trains(tmp_path, overrides, said):
    with pytest.raises(InputError, match=re.escape(said)):
        carry_on(create(tmp_path, *overrides, "seed=0,1"), executor := SimulatedExecutor())
        assert not executor.epochs_trained


@pytest.mark.parametrize(
    ("y", "overrides", "said"),
    [
        ("counts", ["formulas.f=abs(a - y) / y"], "not finite for y = 0"),
        ("counts", ["formulas.f=a - y", "model.loss=f"], "does not reward"),
        ("y", ["formulas.f=log(exp(a - y) + exp(y - a))", "model.loss=f"], "may overflow"),
        ("is_high", ["formulas.f=-y * log(a)", "model.loss=f"], "needs a term for y = 0 too"),
    ],
)
def test_a_formula_is_tried_on_the_targets_before_it_trains(tmp_path, save, y, overrides, said):
    rows = prices(unit=100).assign(counts=np.arange(600) % 40, is_high=lambda frame: frame.y > 5000)
    with pytest.raises(InputError, match=said):
        trained(tmp_path, *overrides, data=str(save(rows)), target=y)


@pytest.mark.parametrize("text", ["min((a - y) ** 2, 8 ** 2)", "1 - exp(-((a - y) / 3) ** 2)"])
def test_a_loss_that_is_flat_for_large_errors_trains(tmp_path, save, text):
    settings = [f"formulas.f={text}", "model.loss=f", "train.epochs=60", "data.folds=1", "data.bins=0"]
    result, _ = trained(tmp_path, *settings, data=str(save(prices(1500))), target="y")
    assert result.metrics["test_r2"] > 0.7
    assert result.baselines["constant"]["test_loss"] == result.baselines["constant"]["test_f"]


def test_an_unused_formula_and_weights_of_other_layers_are_pointed_out(project):
    small = ["model.hidden=[4,4]", "train.epochs=1", MISH]
    project.run("train", *small, "model.activation=mish", "model.residual=true")
    project.run("export", "last", "-o", "w.safetensors")
    said = project.run("train", *small, "model.init_weights=w.safetensors").stderr
    assert "trained with model.activation=z * tanh(softplus(z)) and model.residual=true" in said
    assert "formulas.mish has no effect" in said


def test_a_typed_formula_keeps_its_commas_and_signs():
    text = "where(z >= 0, min(z, 6), -(-z) ** 2) * (z != 1)"
    for typed in (text, f"'{text}'"):
        assert build_space(Request([f"formulas.f={typed}"]), sweeping=False)[0].formulas == {"f": text}


def test_the_estimators_take_formulas_and_architectures():
    rows, own = prices(), {"mish": "z * tanh(softplus(z))", "shy": "where(a > y, 9 * (a - y), y - a)"}
    shape = {"formulas": own, "activation": "mish", "norm": "rms", "residual": True, "hidden": (8, 8), "epochs": 60}
    predicted = BPRegressor(**shape, loss="shy", folds=2).fit(rows[["a", "b"]], rows.y).predict(rows[["a", "b"]])
    assert np.mean(predicted < rows.y) == pytest.approx(0.9, abs=0.06)
    with pytest.warns(UserWarning, match="did not learn"):
        BPRegressor(formulas={"f": "0 * t"}, overrides=["optimizer.schedule=f"], epochs=2).fit(rows[["a", "b"]], rows.y)
    assert "valid_shy" in BPClassifier(**shape, folds=2).fit(rows[["a", "b"]], rows.y > 50).metrics_

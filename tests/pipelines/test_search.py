import itertools
import shlex
import statistics

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp_pipelines
from bp_pipelines.config import default_space
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.config.schema import Data
from bp_pipelines.config.space import Axis
from bp_pipelines.reporting import explanation
from bp_pipelines.search import proposals
from tests.pipelines.test_text import reviews
from tests.project import outcome
from tests.simulation import simulate
from tests.tables import customers, rare_class

TPE = [
    *("sweep", "--data", "rows.csv", "--target", "churn", "optimizer=sgd,adam", "model.depth=range(1,3)"),
    *("model.width=tag(log,int(interval(4,32)))", "optimizer.lr=tag(log,interval(0.001,0.1))", "train.epochs=9"),
    *("sweep.trials=18", "sweep.wave=9", "data.folds=1"),
]
ALONE = ["cluster.parallel_trials=1", "model.hidden=[8]"]


@pytest.fixture(scope="module")
def searched(new_project, ray_cluster):
    project = new_project()
    customers().to_csv(project.folder / "rows.csv", index=False)
    return project, project.json(*TPE, "cluster.parallel_trials=3", env=ray_cluster)


def test_trials_and_winner_do_not_depend_on_how_many_run_at_once(searched):
    project, sweep = searched
    again = project.json(*TPE, "cluster.parallel_trials=1")
    assert outcome(again) == outcome(sweep)
    assert project.contents(again["run_id"]) == project.contents(sweep["run_id"])


def test_each_wave_keeps_its_best_third_at_each_rung(searched):
    project, sweep = searched
    curves = [[value for _, value in project.curve(trial["run_id"], "valid_loss")] for trial in sweep["trials"]]
    for wave in (curves[:9], curves[9:]):
        for epoch, lengths in ((1, [True] * 3 + [False] * 6), (3, [True, False, False])):
            standing = sorted((curve for curve in wave if len(curve) >= epoch), key=lambda curve: min(curve[:epoch]))
            assert [len(curve) > epoch for curve in standing] == lengths
    pruned = project.mlflow.get_run(next(trial for trial in sweep["trials"] if trial["status"] == "pruned")["run_id"])
    assert (pruned.data.tags["bp.status"], pruned.info.run_name.split()[1]) == ("pruned", "pruned")


def test_the_printed_command_trains_the_winner_alone_to_the_same_bits(searched):
    project, sweep = searched
    assert outcome(project.json(*shlex.split(sweep["command"])[1:])) == outcome(sweep["best"])


def test_the_parent_explains_the_winner(searched):
    project, sweep = searched
    parent, best = project.mlflow.get_run(sweep["run_id"]), sweep["best"]
    assert project.artifacts(sweep["run_id"]) >= {"ranking.csv", "curves.png", "params.png", "importances.png"}
    assert "confusion_matrix.png" in project.artifacts(best["run_id"])
    assert parent.data.params["optimizer.lr"] == str(best["params"]["optimizer.lr"])
    assert parent.data.metrics["test_auc"] == best["metrics"]["test_auc"]
    assert [f"models:/{output.model_id}" for output in parent.outputs.model_outputs] == [sweep["model_uri"]]
    ranking = pd.read_csv(project.mlflow.download_artifacts(sweep["run_id"], "ranking.csv"))
    assert (len(ranking), ranking.trial[0]) == (18, best["trial"])
    assert ranking.status.tolist() == ["finished"] * 2 + ["pruned"] * 16


def test_a_sweep_and_a_pruned_trial_are_reproduced_from_another_folder(searched, new_project):
    project, sweep = searched
    elsewhere, store = new_project(), f"tracking.uri={project.uri}"
    again = elsewhere.json("reproduce", sweep["run_id"], store, "cluster.parallel_trials=1")
    assert again["identical"] is True
    assert outcome(again) == outcome(sweep)
    pruned = next(trial for trial in sweep["trials"] if trial["epochs"] == 3)
    assert outcome(elsewhere.json("reproduce", pruned["run_id"], store)) == outcome(pruned)


def test_the_default_search_tries_the_config_then_a_portfolio_and_then_near_the_best(tmp_path):
    customers(100).to_csv(tmp_path / "rows.csv", index=False)
    fixed, table = ["train.epochs=1", "model.dropout=0.2"], {"data": str(tmp_path / "rows.csv"), "target": "income"}
    trials = simulate(tmp_path, "sweep.trials=18", *fixed, **table).trials
    assert trials[0].params == simulate(tmp_path, *fixed, kind="run", **table).params
    assert not {"model.dropout", "train.updates"} & trials[1].varied.keys()
    assert [] in [trial.params["model.hidden"] for trial in trials[:12]]
    assert {(len(trial.folds), trial.status) for trial in trials} == {(3, "pruned"), (5, "finished")}
    best = sorted(trials[:12], key=lambda trial: (trial.status == "pruned", trial.metrics["valid_loss"]))[0]
    assert sum(best.varied[key] == value for key, value in trials[12].varied.items()) >= 2


def test_without_an_ensemble_the_portfolio_is_trained_in_full_and_the_rest_is_halved(tmp_path):
    customers(100).to_csv(tmp_path / "rows.csv", index=False)
    fixed = ["sweep.trials=18", "sweep.ensemble=false", "train.epochs=1", "model.width=4"]
    trials = simulate(tmp_path, *fixed, data=str(tmp_path / "rows.csv"), target="income").trials
    assert [len(trial.folds) for trial in trials[:12]] == [5] * 12
    assert (
        sorted((len(trial.folds), trial.status) for trial in trials[12:]) == [(2, "pruned")] * 4 + [(5, "finished")] * 2
    )


def test_a_trial_that_was_pruned_on_its_first_folds_is_reproduced_and_predicts(project):
    customers(100).to_csv("rows.csv", index=False)
    grid = ["optimizer.lr=1e-6,0.01", "sweep.halving=true", "sweep.rungs=[0.4]", "train.epochs=3", *ALONE]
    pruned = bp_pipelines.sweep(grid, data="rows.csv", target="churn", quiet=True).trials[0]
    assert (pruned.status, pruned.epochs, len(bp_pipelines.load_model(pruned.run_id).members)) == ("pruned", 3, 2)
    assert bp_pipelines.reproduce(pruned.run_id, quiet=True).identical


def test_different_losses_rank_by_accuracy_and_different_rows_name_no_winner(project):
    done = project.run("sweep", "model.loss=squared,cross_entropy", "data.seed=1,2", "train.epochs=2", *ALONE)
    assert "none is the winner" in done.stdout
    sweep = project.json("runs", done.stdout.split("sweep ")[-1][:32])
    rankings = sweep["rankings"]
    assert [(each["metric"], {place["trial"] for place in each["places"]}) for each in rankings] == [
        ("valid_accuracy", {0, 2}),
        ("valid_accuracy", {1, 3}),
    ]
    assert all(each["places"][0]["score"] >= each["places"][1]["score"] for each in rankings)
    assert sweep["best"] is None


def test_a_swept_key_replaces_the_default_space_and_a_grid_does_not_prune():
    config, space = build_space(Request(["seed=1,2"]), sweeping=True)
    assert (space.expressions(), config.sweep.method, config.sweep.halving) == ({"seed": "1,2"}, "grid", False)


@given(seed=st.integers(0, 1000), low=st.floats(1e-6, 1), factor=st.floats(1.5, 1e4), log=st.booleans())
def test_sobol_points_are_in_bounds_rounded_and_evenly_spread(seed, low, factor, log):
    axes = [
        Axis(key="x", interval=(low, low * factor), log=log),
        Axis(key="n", interval=(1, 4)),
        Axis(key="c", values=("a", "b")),
    ]
    points = pd.DataFrame(itertools.islice(proposals.sobol(axes, seed, 0), 16))
    assert points.x.between(low, low * factor).all()
    assert all(x == float(f"{x:.4g}") or x in (low, low * factor) for x in points.x)
    assert (points.n.value_counts().tolist(), points.c.value_counts().tolist()) == ([4] * 4, [8, 8])


def test_tpe_looks_near_what_ranked_well_and_importances_find_the_key():
    axes = [Axis(key="x", interval=(0.0, 1.0)), Axis(key="noise", interval=(0.0, 1.0))]
    history = sorted(
        enumerate(itertools.islice(proposals.sobol(axes, 0, 0), 64)), key=lambda each: abs(each[1]["x"] - 0.9)
    )
    proposed = [point["x"] for point in itertools.islice(proposals.tpe(axes, 0, 1, [point for _, point in history]), 9)]
    assert statistics.median(proposed) == pytest.approx(0.9, abs=0.08)
    ranked = pd.DataFrame([point | {"rank": rank} for rank, (_, point) in enumerate(history)])
    shares = explanation.importances(ranked, ["noise", "x"])
    assert shares["x"] > 0.8 > 0.05 > shares["noise"]


def test_the_default_space_is_fitted_to_the_kind_of_table(tmp_path):
    def recipes(rows):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        short = "sweep.trials=4", "train.epochs=1", "data.folds=2", "model.width=4"
        return [each.varied for each in simulate(tmp_path, *short, data=str(tmp_path / "rows.csv"), target="y").trials]

    usual, with_words, wide = (recipes(rows)[1:] for rows in (rare_class(200), reviews(200), rare_class(60)))
    assert [each[0]["model.depth"] for each in (usual, with_words, wide)] == [0, 0, 0]
    assert usual != with_words != wide != usual
    assert default_space.kinds_of(Data(split_by_time="day"), 25_000, 9, False) == ["in time order", "long"]

"""The default search on a table, whose trials go on from their first folds by their use to the ensemble."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bp_pipelines
from bp_pipelines.api import launching
from bp_pipelines.assessment.remarks import remarks
from bp_pipelines.config.request import Request
from bp_pipelines.errors import InputError
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.records.results import Ranking, RunResult, Status, SweepResult
from bp_pipelines.search import ensemble
from bp_pipelines.search.pruning import Race
from bp_pipelines.search.ranking import Setting, Standing
from tests.searches import essence, time_runs_out
from tests.simulation import SimulatedExecutor, carry_on, create, everything, simulate
from tests.tables import customers

pytestmark = pytest.mark.usefixtures("baselines_fitted_once")
SMALL = ["model.width=4", "data.bins=0", "train.epochs=2", "data.folds=3", "sweep.trials=12", "sweep.wave=4"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    customers(120)[["income", "visits", "city", "churn"]].to_csv(path, index=False)
    return {"data": str(path), "target": "churn"}


@pytest.fixture(scope="module")
def new_search(tmp_path_factory, table):
    original = create(tmp_path_factory.mktemp("outputs"), *SMALL, "sweep.lag=4", **table)
    return lambda: JobFolder(shutil.copytree(original.path, tmp_path_factory.mktemp("outputs") / original.name))


@pytest.fixture(scope="module")
def undisturbed(new_search):
    carry_on(folder := new_search())
    assert list(folder.path.glob("paused/*/validation.safetensors"))
    return everything(folder)


def going_on(errors, beside=()):
    """`errors` has each setting's error on each row."""
    race = Race(len(errors) - len(beside), eta=2)
    for number in set(errors) - set(beside):
        setting = Setting({}, range(number, number + 1), "valid_loss", "rows")
        assert not race.arrive(0, Standing(setting, [np.mean(errors[number] ** 2)]))
    picked, _ = ensemble.pick(errors, lambda mean: np.mean(mean**2), 25, 10)
    return {each.setting.trials.start for each in race.verdicts(picked) if each.goes_on}


def test_a_setting_that_differs_outlives_a_better_one_and_a_wave_that_adds_nothing_keeps_only_its_best():
    one, other = np.random.default_rng(0).normal(size=(2, 200))
    errors = {0: one, 1: 1.1 * one, 2: 1.5 * other, 3: 3 * one}
    assert going_on(errors) == {0, 2}
    assert going_on(errors | {4: 0 * one}, beside=[4]) == {0}


@settings(max_examples=10)
@given(st.data())
def test_no_order_of_completions_no_crash_and_no_lost_file_changes_a_verdict(new_search, undisturbed, data):
    folder = new_search()
    for crash_at in [*data.draw(st.lists(st.integers(1, 50), min_size=1, max_size=3), label="crashes"), None]:
        executor = SimulatedExecutor(
            room=data.draw(st.integers(1, 6), label="tasks at once"),
            choose=data.draw(st.randoms(use_true_random=True)).randrange,
            crash_at=crash_at,
        )
        if (paused := sorted(folder.path.glob("paused/*/*"))) and data.draw(st.booleans(), label="loses a file"):
            data.draw(st.sampled_from(paused)).unlink()
        carry_on(folder, executor)
    assert everything(folder) == undisturbed


def test_a_long_table_races_on_one_fold_with_less_patience_and_its_second_wave_is_cheap(tmp_path):
    customers(2400)[["income", "visits", "city", "churn"]].to_csv(tmp_path / "rows.csv", index=False)
    table = {"data": str(tmp_path / "rows.csv"), "target": "churn"}
    trials = simulate(tmp_path, "train.updates=10", "train.batch_size=2000", **table).trials
    assert (trials[0].status, [trial.params["train.patience"] for trial in trials]) == ("finished", [20] + [12] * 23)
    for wave in (trials[1:12], trials[12:]):
        counts = Counter((trial.status, len(trial.folds)) for trial in wave)
        assert counts.keys() == {("pruned", 1), ("finished", 5)}
        assert counts["finished", 5] <= 5
    ranked = sorted(trials[:12], key=lambda trial: (trial.status == "pruned", trial.metrics["valid_loss"]))
    assert max(trial.parameters for trial in trials[12:]) <= np.mean([trial.parameters for trial in ranked[:4]])


@pytest.mark.parametrize(
    "given", ["sweep.ensemble=false", "sweep.rungs=[0.4]", "sweep.trials=201", "sweep.method=tpe", "sweep.halving=true"]
)
def test_other_searches_do_not_race(table, given):
    spec, _ = launching.new_spec(Request([given], **table), "sweep")
    assert (spec.races, spec.space.common) == (False, {})


def test_one_that_ran_out_of_time_goes_on_and_is_reproduced(project, table, monkeypatch):
    alone = "cluster.parallel_trials=1"
    with monkeypatch.context() as patch:
        time_runs_out(patch, after=45)
        cut = bp_pipelines.sweep(SMALL, "sweep.minutes=9", alone, quiet=True, **table)
    assert cut.ran_out_of_time
    assert 4 <= len(cut.trials) < 12
    assert bp_pipelines.reproduce(cut, alone, quiet=True).identical
    longer = bp_pipelines.resume(cut, "sweep.trials=16", alone, quiet=True)
    assert (longer.error, len(longer.trials)) == (None, 16)
    assert essence(bp_pipelines.reproduce(longer, alone, quiet=True)) == essence(longer)


def test_the_ensemble_is_stored_once_and_a_pruned_trial_keeps_all_its_uses(project, table):
    alone, small = "cluster.parallel_trials=1", [each for each in SMALL if "epochs" not in each]
    sweep = bp_pipelines.sweep(small, "train.updates=1", "sweep.trials=4", alone, quiet=True, **table)
    stored = [each.path for each in project.mlflow.list_artifacts(sweep.run_id)]
    assert "sweep.json" in stored
    assert "weights.safetensors" not in stored
    rows, pruned = customers(5), next(trial for trial in sweep.trials if trial.status == "pruned")
    by_id, by_uri = (bp_pipelines.load_model(name).predict(rows) for name in (sweep.run_id, sweep.model_uri))
    assert by_id.equals(by_uri)
    assert len(bp_pipelines.load_model(pruned.run_id).predict(rows)) == 5
    rows.to_csv("rows.csv", index=False)
    assert "this trial was pruned" in project.run("predict", pruned.run_id, "rows.csv").stderr
    assert bp_pipelines.reproduce(pruned.run_id, quiet=True).identical
    assert "train.patience=0.3" in project.mlflow.get_run(pruned.run_id).data.tags["bp.command"]
    assert "Its scores are of those alone" in repr(sweep)
    assert "train.patience" not in bp_pipelines.report(sweep).changed_autos
    with pytest.raises(InputError, match=f"its sweep is {sweep.run_id}"):
        bp_pipelines.resume(pruned.run_id, "sweep.trials=9")
    project.mlflow.delete_logged_model(sweep.model_uri.removeprefix("models:/"))
    with pytest.raises(InputError, match="use one of the sweep's trials"):
        bp_pipelines.load_model(sweep)


def test_an_ensemble_that_is_clearly_worse_than_the_winner_is_remarked_on():
    winner = RunResult(Status.FINISHED, metrics={"valid_loss": 0.2})
    sweep = SweepResult(Status.FINISHED, [Ranking("valid_loss", [], 1)], best=winner)
    close, worse = (replace(sweep, metrics={"valid_loss": each}) for each in (0.205, 0.22))
    assert remarks(close) == []
    assert "valid_loss is 10% above the winner's" in remarks(worse)[0]


@pytest.mark.parametrize("patience", ["0", "-1", "1.0", "1.5", "soon"])
def test_a_patience_is_epochs_or_a_share_of_them(patience):
    with pytest.raises(InputError, match="a whole number of epochs, a share of them between 0 and 1, null or auto"):
        launching.new_spec(Request([f"train.patience={patience}"]), "run")

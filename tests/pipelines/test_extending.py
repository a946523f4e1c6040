"""Extending a finished search."""

import shutil
from unittest import mock

import mlflow
import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines import InputError
from bp_pipelines.jobs.schedule.scheduler import Scheduler
from bp_pipelines.records.spec import Past
from bp_pipelines.search.proposer import Proposer
from tests.searches import FRAME, SEARCH, essence, time_runs_out
from tests.simulation import simulate

pytestmark = pytest.mark.usefixtures("baselines_fitted_once")
ALONE = "cluster.parallel_trials=1"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("table") / "rows.csv", index=False)
    return {"data": str(path), "target": "churn"}


def interrupted(*overrides, after):
    """An extension that gets Ctrl-C once that many of its trials have ended."""
    real = Scheduler._is_out_of_time

    def interrupting(scheduler):
        if len(scheduler._history.results) - len(scheduler._job.past.results) >= after:
            raise KeyboardInterrupt
        return real(scheduler)

    with mock.patch.object(Scheduler, "_is_out_of_time", interrupting), pytest.raises(KeyboardInterrupt):
        bp_pipelines.resume("last", *overrides, ALONE, quiet=True)


def test_a_search_that_was_cut_short_is_reproduced_and_extended(project, table):
    with pytest.MonkeyPatch.context() as patch:
        time_runs_out(patch, 7)
        cut = bp_pipelines.sweep(SEARCH, "sweep.trials=400", "sweep.minutes=9", **table, quiet=True)
    assert cut.ran_out_of_time
    assert {run.info.status for run in project.runs()} == {"FINISHED"}
    longer = bp_pipelines.resume("last", "sweep.trials=7", "cluster.parallel_trials=1", quiet=True)
    assert (len(longer.trials), longer.ran_out_of_time) == (7, False)
    again = bp_pipelines.reproduce(cut.run_id, "cluster.parallel_trials=1", quiet=True)
    assert (again.identical, essence(again)) == (True, essence(longer))


def test_an_extension_that_is_interrupted_and_damaged_keeps_the_old_model_and_ends_the_same(project, table):
    short = bp_pipelines.sweep(SEARCH, "sweep.trials=4", **table, quiet=True)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Proposer, "next_wave", mock.Mock(side_effect=KeyboardInterrupt))
        bp_pipelines.resume("last", "sweep.trials=8", "cluster.parallel_trials=1", quiet=True)
    assert len(bp_pipelines.load_model("last").members) == 3 * len(short.ensemble)
    (journal,) = project.folder.glob("outputs/*/journal.jsonl")
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:4]))
    longer = simulate(project.folder / "other", *SEARCH, "sweep.trials=8", **table)
    assert essence(bp_pipelines.resume("last", quiet=True)) == essence(longer)


def test_an_extended_search_retrains_nothing_and_is_the_longer_search(project, table):
    search = [*SEARCH, "sweep.halving=false"]
    short = bp_pipelines.sweep(search, "sweep.trials=2", **table, quiet=True)
    more = ["sweep.trials=7", "cluster.parallel_trials=1", "tracking.run_name=longer", "tracking.tags.team=two"]
    extended = bp_pipelines.resume(short.run_id, more, quiet=True)
    assert {run.data.tags.get("team") for run in project.runs()} == {"two"}
    assert project.mlflow.get_logged_model(extended.model_uri[8:]).name == "longer-ensemble-of-7"
    assert essence(extended) == essence(simulate(project.folder / "other", *search, "sweep.trials=7", **table))
    kept = [[(each.run_id, each.train_seconds) for each in sweep.trials[:2]] for sweep in (short, extended)]
    assert (extended.run_id, kept[1], len(project.runs())) == (short.run_id, kept[0], 8)
    winners = [run.info.run_id for run in project.runs() if run.data.tags.get("bp.winner") == "true"]
    assert winners == [extended.best.run_id]
    assert extended.model_uri != short.model_uri
    served = mlflow.pyfunc.load_model(project.mlflow.get_logged_model(extended.model_uri[8:]).artifact_location)
    pd.testing.assert_frame_equal(served.predict(FRAME), bp_pipelines.load_model(short.run_id).predict(FRAME))
    assert project.mlflow.get_run(short.run_id).data.metrics["ensemble_valid_loss"] == extended.metrics["valid_loss"]
    assert len(bp_pipelines.resume(short.run_id, "sweep.trials=5", quiet=True).trials) == 7


def test_an_extension_that_is_given_up_leaves_the_finished_sweep_as_it_was(project, table):
    short = bp_pipelines.sweep(SEARCH, "sweep.trials=4", **table, quiet=True)
    shown, held = project.json("runs", "last"), project.contents(short.run_id)
    interrupted("sweep.trials=400", after=4)
    assert len(project.runs()) > 8
    assert (project.json("runs", "last"), project.contents(short.run_id)) == (shown, held)
    assert f"an extension that is unfinished: bp resume {short.run_id[:8]}" in project.run("runs").stderr

    six = simulate(project.folder / "other", *SEARCH, "sweep.trials=6", **table)
    assert essence(bp_pipelines.resume("last", "sweep.trials=6", quiet=True)) == essence(six)
    interrupted("sweep.trials=400", after=2)
    shutil.rmtree("outputs")
    assert bp_pipelines.reproduce(short.run_id, ALONE, quiet=True).identical
    seven = bp_pipelines.resume(short.run_id, "sweep.trials=7", ALONE, quiet=True)
    assert (len(seven.trials), bp_pipelines.resume(short.run_id, quiet=True)) == (7, seven)
    for trial in seven.trials:
        assert project.mlflow.get_run(trial.run_id).data.tags["bp.weights_sha256"] == trial.weights_sha256


def test_an_extension_whose_past_names_no_run_can_be_given_up_too(project, table):
    """So are those that were begun in format 4."""
    short = bp_pipelines.sweep(SEARCH, "sweep.trials=2", **table, quiet=True)
    with mock.patch("bp_pipelines.jobs.replay.Past", lambda events, _, extends, jobs: Past(events, "", extends, jobs)):
        interrupted("sweep.trials=400", after=2)
    three = bp_pipelines.resume("last", "sweep.trials=3", ALONE, quiet=True)
    assert (three.run_id, len(three.trials)) == (short.run_id, 3)


def test_an_unfinished_search_cannot_be_given_fewer_trials_than_it_has_proposed(project, table):
    with (
        mock.patch.object(Scheduler, "_is_out_of_time", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        bp_pipelines.sweep(SEARCH, "sweep.trials=40", **table, quiet=True)
    with pytest.raises(InputError, match="has proposed over 1 trials"):
        bp_pipelines.resume("last", "sweep.trials=1")


def test_each_extension_by_minutes_serves_its_own_ensemble(project, table):
    sweeps = []
    for looks in (7, 60, 120):
        with pytest.MonkeyPatch.context() as patch:
            time_runs_out(patch, looks)
            if sweeps:
                sweeps.append(bp_pipelines.resume("last", "sweep.minutes=9", ALONE, quiet=True))
            else:
                sweeps.append(bp_pipelines.sweep(SEARCH, "sweep.trials=400", "sweep.minutes=9", **table, quiet=True))
        served = bp_pipelines.load_model(sweeps[-1].model_uri)
        pd.testing.assert_frame_equal(served.predict(FRAME), bp_pipelines.load_model("last").predict(FRAME))
    assert sweeps[1].ensemble != sweeps[2].ensemble
    metrics = project.mlflow.get_run(sweeps[0].run_id).data.metrics
    assert metrics["ensemble_valid_loss"] == sweeps[2].metrics["valid_loss"]


def test_an_extension_that_is_resumed_into_another_store_takes_the_whole_sweep_there(project, new_project, table):
    bp_pipelines.sweep(SEARCH, "sweep.trials=3", **table, quiet=True)
    interrupted("sweep.trials=6", after=1)
    other = new_project()
    sweep = bp_pipelines.resume("last", f"tracking.uri={other.uri}", quiet=True)
    assert [run.info.status for run in other.runs()] == ["FINISHED"] * 7
    assert [step for step, _ in other.curve(sweep.best.run_id, "valid_loss")] == list(range(1, sweep.best.epochs + 1))
    assert bp_pipelines.reproduce(sweep, ALONE, quiet=True).identical


def test_names_and_descriptions_that_a_colleague_has_edited_are_kept_and_no_fact_is_read_from_them(project, table):
    short = bp_pipelines.sweep(SEARCH, "sweep.trials=2", **table, quiet=True)
    edited, untouched = [short.run_id, short.best.run_id], short.trials[1 - short.best.trial].run_id
    for run_id in edited:
        project.mlflow.update_run(run_id, name="for the board: tpe of 99")
        project.mlflow.set_tag(run_id, "mlflow.note.content", "Do not use.")
    longer = bp_pipelines.resume("last", "sweep.trials=7", ALONE, quiet=True)
    assert longer.best.trial != short.best.trial
    for run in map(project.mlflow.get_run, edited):
        assert (run.info.run_name, run.data.tags["mlflow.note.content"]) == ("for the board: tpe of 99", "Do not use.")
    assert "of 7" in project.mlflow.get_run(untouched).data.tags["mlflow.note.content"]
    assert project.mlflow.get_logged_model(longer.model_uri[8:]).name.endswith("rows-churn-ensemble-of-7")

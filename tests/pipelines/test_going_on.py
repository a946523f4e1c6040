"""`model.init_from` keeps its run's split honest, and stops on what it cannot honour."""

from contextlib import chdir

import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines import InputError
from tests.tables import noise, visits

JANUARY, FEBRUARY = (visits(50, first).rename(columns={"patient_id": "customer"}) for first in (0, 100))


@pytest.fixture(scope="module")
def earlier(new_project):
    project = new_project()
    with chdir(project.folder):
        grouped = "data.split_by_group=customer", "data.test_fraction=0.2", "train.epochs=2"
        runs = {
            "grouped": bp_pipelines.train(grouped, data=JANUARY, target="y", quiet=True),
            "overfitted": bp_pipelines.train("train.epochs=40", data=noise(200), target="y", quiet=True),
        }
    return project, runs


@pytest.fixture
def go_on(earlier, monkeypatch):
    monkeypatch.chdir(earlier[0].folder)

    def train(name, rows, *overrides):
        return bp_pipelines.train(f"model.init_from={earlier[1][name].run_id}", *overrides, data=rows, quiet=True)

    return train


def test_the_splits_keys_are_inherited(go_on):
    run = go_on("grouped", FEBRUARY, "train.epochs=100")
    assert (run.params["data.split_by_group"], run.params["data.test_fraction"]) == ("customer", 0.2)
    assert max(run.metrics["valid_r2"], run.metrics["test_r2"]) < 0.2


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("data.ignore=[a]", "data.ignore names a, but the run in model.init_from has it as a number"),
        ("data.categorical=[b]", "data.categorical names b"),
        ("data.categorical=[customer]", "data.categorical names customer, but .* does not use it"),
        ("data.split_by_group=c", "data.split_by_group names c"),
        ("data.weight=d", "data.weight names d"),
        ("data.task=classification", "is a regression, so leave data.task"),
        ("data.max_categories=5", "leave data.max_categories out"),
        ("model.init=zeros", "leave model.init out"),
    ],
)
def test_a_key_that_cannot_be_honoured_stops_the_run(go_on, override, expected):
    with pytest.raises(InputError, match=expected):
        go_on("overfitted" if "customer" in override else "grouped", FEBRUARY, override)


def test_rows_that_the_earlier_run_learnt_are_not_held_out(go_on, earlier):
    standing_still = "train.epochs=1", "optimizer.lr=1e-12"
    same = go_on("overfitted", noise(200), *standing_still)
    assert same.metrics["test_rmse"] == pytest.approx(earlier[1]["overfitted"].metrics["test_rmse"], rel=1e-5)

    both = pd.concat([noise(200), noise(100, seed=1)])
    run = go_on("overfitted", both, *standing_still)
    held_out = bp_pipelines.evaluate(run, both)
    assert (held_out.rows, held_out.metrics["rmse"]) == (20, pytest.approx(run.metrics["test_rmse"]))  # of 130 new ones
    assert bp_pipelines.reproduce(run, quiet=True).identical


def test_the_default_space_goes_on_from_a_run_too(earlier, monkeypatch):
    monkeypatch.chdir(earlier[0].folder)
    search = "sweep.trials=2", "train.epochs=1", "cluster.parallel_trials=1"
    sweep = bp_pipelines.sweep(f"model.init_from={earlier[1]['grouped'].run_id}", search, data=FEBRUARY, quiet=True)
    assert [each.params["data.split_by_group"] for each in sweep.trials] == ["customer"] * 2

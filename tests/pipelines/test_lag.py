"""Searches whose waves lag, on a simulated cluster."""

import itertools
from contextlib import closing
from functools import cache
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines.api import launching
from bp_pipelines.config.request import Request
from bp_pipelines.records import spec as specs
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.search.proposer import Proposer
from bp_pipelines.search.ranking import Setting, Standing
from tests.simulation import SimulatedExecutor, carry_on, create, everything
from tests.tables import customers
from tests.virtual_cluster import VirtualCluster

pytestmark = pytest.mark.usefixtures("baselines_fitted_once")
SPACE = ["optimizer.lr=tag(log,interval(1e-3,0.3))", "model.hidden=[]", "train.epochs=2", "data.bins=0"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    customers(60)[["income", "visits", "churn"]].to_csv(path := tmp_path_factory.mktemp("table") / "t.csv", index=False)
    return {"data": str(path), "target": "churn"}


@cache
def spec_of(*overrides):
    return launching.new_spec(Request([*SPACE, *overrides]), "sweep")[0]


def proposed(spec, choose):
    """Every point. `choose` is given the number of settings that are running, and picks those that end next."""
    planned = SimpleNamespace(key_of=lambda point: repr(point).encode(), values_of=lambda _: {})
    proposer, running, points = Proposer(spec, planned), [], []
    glimpsed = set()
    while (wave := proposer.next_wave()) != []:
        for point in wave or ():
            running.append(Setting(point, range(len(points), len(points) + 1), "valid_loss", "rows"))
            proposer.add(running[-1], repr(point).encode())
            points.append(point)
        for place in sorted(choose(len(running)), reverse=True):
            setting = running[place]
            if setting.trials not in glimpsed:
                glimpsed.add(setting.trials)
                proposer.glimpse(Standing(setting, [abs(setting.point["optimizer.lr"] - 0.021)]))
                continue
            del running[place]
            proposer.score(Standing(setting, [abs(setting.point["optimizer.lr"] - 0.02)]))
    return points


@given(st.sampled_from(["local", "tpe"]), st.sampled_from([0, 2, 5, "auto"]), st.randoms(use_true_random=True))
def test_what_is_proposed_does_not_depend_on_which_scores_came_first(method, lag, random):
    spec = spec_of(f"sweep.method={method}", f"sweep.lag={lag}", "sweep.trials=29", "sweep.wave=2")
    in_order = proposed(spec, range)
    assert proposed(spec, lambda count: random.sample(range(count), min(count, random.randrange(3)))) == in_order
    assert len({point["optimizer.lr"] for point in in_order}) == 29


def test_a_search_begins_as_a_random_one_for_as_long_as_it_lags_and_then_looks_near_the_best():
    random = proposed(spec_of("sweep.method=random", "sweep.trials=60"), range)
    lagging = proposed(spec_of("sweep.method=tpe", "sweep.trials=60", "sweep.wave=6", "sweep.lag=18"), range)
    assert len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(random, lagging, strict=True)))) == 24
    near = [sum(0.01 < point["optimizer.lr"] < 0.04 for point in each[24:]) for each in (random, lagging)]
    assert near[1] > 1.5 * near[0]


def test_a_large_local_search_looks_near_the_best_long_before_any_trial_of_its_lag_has_ended():
    spec = spec_of("sweep.method=local", "sweep.trials=500")
    assert spec.lag.waves(10, 12) == 10
    near = [0.01 < point["optimizer.lr"] < 0.04 for point in proposed(spec, range)]
    assert sum(near[72:132]) > 2 * sum(near[:60])


@pytest.mark.parametrize(("given", "folds"), [([], {3}), (["sweep.rungs=[0.2,0.4]"], {1, 2})])
def test_a_small_table_is_not_pruned_on_its_first_fold_unless_that_is_asked_for(tmp_path, table, given, folds):
    sweep = carry_on(create(tmp_path, *SPACE, "sweep.trials=9", *given, **table), SimulatedExecutor())
    assert {len(each.folds) for each in sweep.trials if each.status == "pruned"} == folds


def test_the_default_searches_do_not_lag():
    assert [spec_of().lag.waves(wave, 12) for wave in range(3)] == [0, 0, 0]


@pytest.mark.parametrize(("method", "to_first_rung"), [("local", False), ("tpe", False), ("tpe", True)])
def test_any_cluster_and_any_crash_give_one_workers_search(tmp_path, table, monkeypatch, method, to_first_rung):
    for name, value in {"SMALL_SEARCH": 0, "_LARGE_SEARCH": 0 if to_first_rung else 100}.items():
        monkeypatch.setattr(specs, name, value)
    search = [*SPACE, f"sweep.method={method}", "sweep.trials=40", "sweep.wave=6", "sweep.rungs=[0.2,0.4]"]
    alone, spread, crashed = (create(tmp_path, *search, **table) for _ in range(3))
    with closing(JobOnDisk.open(alone)) as job:
        assert (job.spec.lag.least, job.spec.lag.to_first_rung) == (16, to_first_rung)
    carry_on(spread, VirtualCluster(32, nodes_come_and_go=True, seed=1))
    for crash_at in (30, 70, 70):
        carry_on(crashed, SimulatedExecutor(room=9, choose=lambda count: count - 1, crash_at=crash_at))
    assert everything(spread) == everything(crashed) == everything(alone)


def test_a_lag_keeps_the_workers_busy_while_nodes_come_and_go(tmp_path, table):
    busy = []
    for lag in (0, 96):
        search = [*SPACE, "sweep.method=local", "sweep.rungs=[0.4]", "sweep.trials=264", f"sweep.lag={lag}"]
        carry_on(create(tmp_path, *search, **table), cluster := VirtualCluster(32, nodes_come_and_go=True, seed=1))
        busy.append(cluster.busy)
        assert cluster.deaths
    assert busy[0] < 0.5 < 0.85 < busy[1]

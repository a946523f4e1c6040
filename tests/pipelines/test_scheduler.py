"""The scheduler and the journal in memory. Hypothesis chooses the order of completions and the points of failure."""

import gc
import shutil
import statistics
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bp_pipelines import InputError
from bp_pipelines.api import launching
from bp_pipelines.config.schema import Data
from bp_pipelines.data import decisions, split
from bp_pipelines.data.tables import fitting, guessing, table_source
from bp_pipelines.records.folder import JobFolder
from tests.simulation import SimulatedExecutor, carry_on, create, everything, simulate
from tests.tables import customers

pytestmark = pytest.mark.usefixtures("baselines_fitted_once")
SEARCH = [
    *("data.bins=0,4", "data.scale=standard", "model.hidden=[4]", "optimizer.lr=tag(log,interval(0.001,0.1))"),
    *("sweep.trials=6", "sweep.wave=3", "sweep.eta=2", "sweep.rungs=[0.3,0.6]", "train.epochs=6"),
]
REPORTS = 45  # about as many as the search makes when nothing disturbs it


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    customers(120)[["income", "visits", "city", "churn"]].to_csv(path, index=False)
    return {"data": str(path), "target": "churn"}


@pytest.fixture(
    scope="module", params=[["data.folds=1"], ["data.folds=3", "train.epochs=3", "sweep.lag=3"]], ids=["split", "folds"]
)
def new_search(tmp_path_factory, table, request):
    """Makes copies of one search that has not begun."""
    original = create(tmp_path_factory.mktemp("outputs"), *SEARCH, *request.param, **table)
    return lambda: JobFolder(shutil.copytree(original.path, tmp_path_factory.mktemp("outputs") / original.name))


@pytest.fixture(scope="module")
def undisturbed(new_search):
    folder, executor = new_search(), SimulatedExecutor()
    result = carry_on(folder, executor)
    assert executor.reported >= REPORTS
    assert {trial.status for trial in result.trials} == {"finished", "pruned"}
    assert len({trial.params["model.dropout"] for trial in result.trials}) == 2  # so the defaults matter
    return everything(folder)


@settings(max_examples=12)
@given(st.data())
def test_no_order_of_completions_and_no_death_changes_anything(new_search, undisturbed, data):
    folder = new_search()
    for crash_at in [*data.draw(st.lists(st.integers(1, 25), max_size=3), label="crashes"), None]:
        executor = SimulatedExecutor(
            room=data.draw(st.integers(1, 4), label="tasks at once"),
            choose=data.draw(st.randoms(use_true_random=True)).randrange,
            deaths=data.draw(st.sets(st.integers(1, REPORTS), max_size=3), label="deaths"),
            crash_at=crash_at,
        )
        carry_on(folder, executor)
    assert everything(folder) == undisturbed


@settings(max_examples=25)
@given(st.data())
def test_damage_to_any_file_of_a_job_is_redone_to_the_same_result(new_search, undisturbed, data):
    folder = new_search()
    carry_on(folder, SimulatedExecutor(room=2, crash_at=data.draw(st.integers(3, REPORTS + 15), label="crash")))
    files = sorted(path for path in folder.path.rglob("*") if path.is_file() and path.stat().st_size)
    path = data.draw(st.just(folder.journal) | st.just(folder.header) | st.sampled_from(files), label="file")
    content = bytearray(path.read_bytes())
    at = int(data.draw(st.floats(0, 0.999), label="where") * len(content))
    harm = data.draw(st.sampled_from(["zeros", "a page of zeros", "one bit", "cut"]), label="harm")
    if harm == "one bit":
        content[at] ^= 1
    elif harm == "cut":
        del content[at:]
    else:
        count = len(content[at : at + (64 if harm == "zeros" else 4096)])
        content[at : at + count] = bytes(count)
    path.write_bytes(content)
    carry_on(folder)
    assert everything(folder) == undisturbed


def test_a_damaged_line_costs_only_its_own_trial(new_search, undisturbed):
    folder = new_search()
    carry_on(folder)
    lines = folder.journal.read_bytes().splitlines(keepends=True)
    first_curve = next(number for number, line in enumerate(lines) if b"EpochsTrained" in line)
    lines[first_curve] = bytes(64) + lines[first_curve][64:]
    folder.journal.write_bytes(b"".join(lines))
    result = carry_on(folder, executor := SimulatedExecutor())
    assert executor.epochs_trained == result.trials[0].epochs
    assert everything(folder) == undisturbed


def test_a_job_that_has_lost_both_copies_of_its_spec_says_so(new_search):
    folder = new_search()
    folder.header.write_bytes(b"")
    with pytest.raises(InputError, match=r"job\.json is damaged and has no copy"):
        carry_on(folder)


def test_a_resumed_job_guesses_nothing_again_and_keeps_the_defaults_it_began_with(new_search, undisturbed, monkeypatch):
    folder = new_search()
    carry_on(folder, SimulatedExecutor(crash_at=3))

    def forbidden(*_):
        raise AssertionError("this was decided when the job started")

    for module, name in (
        (guessing, "_kind"),
        (table_source, "find_layout"),
        (split, "membership"),
        (fitting, "fit_columns"),
    ):
        monkeypatch.setattr(module, name, forbidden)
    regularisation = launching.DEFAULTS.strong.model_copy(update={"dropout": 0.05})
    for name in ("strong", "mild"):
        monkeypatch.setitem(vars(launching.DEFAULTS), name, regularisation)
    monkeypatch.setitem(vars(launching.DEFAULTS), "batch_sizes", ((0, 7),))
    carry_on(folder)
    assert everything(folder) == undisturbed


def test_a_trial_finds_its_decisions_by_their_ids_and_a_lost_one_is_never_guessed_anew(new_search, undisturbed):
    folder, lost = new_search(), new_search()
    for each in (folder, lost):
        carry_on(each, SimulatedExecutor(crash_at=3))
    shutil.rmtree(lost.decisions)
    real_key, real_split = decisions.key_of, split.membership
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split, "membership", lambda *given: real_split(*given)[::-1])
        with pytest.raises(InputError, match="has lost its split of the data, and this bp makes another"):
            carry_on(lost)
        patch.setattr(decisions, "key_of", lambda kind, config: real_key(kind, config)[::-1])
        carry_on(folder)
    assert everything(folder)[:5] == undisturbed[:5]


def test_a_job_stores_every_key_so_that_no_later_default_reaches_it(tmp_path):
    (base,) = launching.new_spec(launching.Request(["~optimizer"]), "run")[0].space.bases.values()
    assert (base["data"].keys(), base["optimizer"]["beta1"]) == (Data.model_fields.keys(), 0.9)


def test_a_sweep_over_splits_parses_once_and_holds_few_data_sets(tmp_path, table, monkeypatch):
    loads, shared, most_alive, real_load = [], [], [], table_source.load
    monkeypatch.setattr(table_source, "load", lambda *given: loads.append(1) or real_load(*given))

    class Counting(SimulatedExecutor):
        def share(self, data):
            gc.collect()
            shared.append(weakref.ref(data))
            most_alive.append(sum(each() is not None for each in shared))
            return data

    grid = ["optimizer.lr=0.01,0.02", "data.seed=range(12)", "model.hidden=[]", "train.epochs=1"]
    result = carry_on(create(tmp_path, *grid, **table), Counting(room=2))
    assert [trial.status for trial in result.trials] == ["finished"] * 24
    assert (len(loads), len(shared), max(most_alive)) == (1, 12, 2)


def test_a_trial_whose_workers_keep_dying_fails_alone(tmp_path, table):
    folder = create(tmp_path, "seed=1,2", "model.hidden=[]", "train.epochs=2", **table)
    result = carry_on(folder, SimulatedExecutor(deaths={2, 4, 6, 8}))
    assert [(trial.status, trial.error) for trial in result.trials] == [("failed", "a worker died"), ("finished", None)]


def test_repeats_rank_by_their_mean_and_equal_settings_train_once(tmp_path, table):
    grid = ["optimizer=adam,sgd", "optimizer.momentum=0,0.9", "sweep.repeats=3", "seed=5", "train.epochs=2"]
    sweep = simulate(tmp_path, *grid, "model.hidden=[8]", **table)
    assert [trial.params["seed"] for trial in sweep.trials] == [5, 6, 7] * 3
    losses = [[trial.metrics["valid_loss"] for trial in sweep.trials[first : first + 3]] for first in (0, 3, 6)]
    (ranking,) = sweep.rankings
    expected = sorted((statistics.fmean(each), statistics.stdev(each), 3 * n) for n, each in enumerate(losses))
    assert [(place.score, place.spread, place.trial) for place in ranking.places] == expected
    assert (sweep.best.trial, sweep.best.params["seed"]) == (expected[0][2], 5)


def test_a_trial_that_stops_by_itself_competes_with_its_best_score(tmp_path):
    grid = ["train.target_loss=null,5", "optimizer.lr=1e-6,1e-5,0.02", "train.epochs=18", "sweep.halving=true"]
    sweep = simulate(tmp_path, *grid, "model.hidden=[8]")
    outcomes = [(trial.status, trial.epochs) for trial in sweep.trials[:3]]
    assert outcomes == [("pruned", 2), ("pruned", 2), ("finished", 18)]
    assert [place.trial for place in sweep.rankings[0].places[:2]] == [2, 5]


def test_a_search_of_a_small_space_ends_when_it_is_used_up(tmp_path):
    search = ["seed=1,2,3", "sweep=tpe", "sweep.wave=2", "sweep.halving=false", "train.epochs=1", "model.hidden=[8]"]
    assert sorted(trial.params["seed"] for trial in simulate(tmp_path, *search).trials) == [1, 2, 3]

"""Copies of a row stay together, and a model knows the rows that it has learnt. Chance makes no copies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp_pipelines
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.schema import Data
from bp_pipelines.data import copies
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.loader import Loader
from tests.simulation import trained
from tests.tables import load, noise

RNG = np.random.default_rng(0)


def tripled(frame):
    return pd.concat([frame] * 3).sample(frac=1, random_state=0)


def places(data):
    """Each row's part, fold and half."""
    found = np.zeros((len(data.source.main.y), 3), int)
    found[:, 0] = data.split.membership
    found[data.locate(data.validated)[1], 1:] = np.c_[data.validated_folds, data.split.halves]
    return pd.DataFrame(found)


@pytest.mark.parametrize("settings", [{"folds": 5}, {"folds": 1}, {"folds": 5, "split_by_group": "shop"}])
@pytest.mark.parametrize("has_classes", [False, True])
def test_copies_share_a_part_a_fold_and_a_half_whatever_their_ids(save, settings, has_classes):
    rows = noise(150)
    rows = tripled(rows.assign(y=rows.y > 0) if has_classes else rows)
    rows = rows.assign(order=[f"N{n}" for n in range(450)], shop=RNG.permutation(450) // 1, note=RNG.random(450))
    ignored = ["note"] if "split_by_group" in settings else ["note", "shop"]
    data = load(save(rows), "y", ignore=ignored, **settings)
    assert places(data).groupby(rows.index).nunique().max(axis=None) == 1
    assert 60 <= data.count("test") <= 75


def test_copies_in_arrays_stay_together(tmp_path):
    rows = tripled(noise(100))
    np.savez(tmp_path / "rows.npz", x=rows.drop(columns="y").to_numpy(), y=rows.y.to_numpy())
    assert places(load(tmp_path / "rows.npz", None)).groupby(rows.index).nunique().max(axis=None) == 1


def test_noise_in_triplicate_scores_as_noise_and_its_interval_covers_new_rows(tmp_path, save):
    run, model = trained(tmp_path, "train.updates=1500", data=str(save(tripled(noise(200)))), target="y")
    new = noise(1000, seed=1)
    predicted = model.predict(new, 0.9)
    assert max(run.metrics["valid_r2"], run.metrics["test_r2"]) < 0.1
    assert 0.85 < new.y.between(predicted.lower, predicted.upper).mean() < 0.97


def few_possible_rows(kind, rows=600):
    rng = np.random.default_rng(3)
    flags = pd.DataFrame(rng.random((rows, 3)) < (0.5, 0.3, 0.1), columns=list("abc"))
    product = rng.integers(40, size=rows)
    return {
        "three flags": flags.assign(y=flags.a ^ (rng.random(rows) < 0.2)),
        "three flags that decide the target": flags.assign(y=flags.a & flags.b),
        "three flags and an amount": flags.assign(y=(flags.a + rng.normal(size=rows)).round(1)),
        "a rare flag, three times": pd.DataFrame(dict.fromkeys("abcy", np.arange(rows) % 50 == 0)),
        "a product's name, code and shelf": pd.DataFrame({k: [f"{k}{p}" for p in product] for k in "abc"}).assign(
            y=product % 2
        ),
        "a survey": pd.DataFrame(rng.integers(1, 6, (rows, 6)), columns=list("abcdey")),
    }[kind]


KINDS = ["three flags", "three flags that decide the target", "three flags and an amount", "a rare flag, three times"]


@pytest.mark.parametrize("kind", [*KINDS, "a product's name, code and shelf", "a survey"])
def test_rows_that_are_equal_by_chance_are_split_as_any_others(save, kind):
    config = Data(name="file", path=str(save(few_possible_rows(kind))), target="y")
    ours, unaware = (
        Loader(each).prepare(config, "float32")
        for each in (DEFAULTS, DEFAULTS.model_copy(update={"keeps_copies_together": False}))
    )
    assert ours.split.to_json() == unaware.split.to_json()


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_row_that_chance_would_repeat_is_not_taken_for_learnt(save, kind):
    data = load(save(few_possible_rows(kind)), "y")
    assert not data.learnt.among(data.encoder, data.whole("test")).any()


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=30), st.data())
def test_a_rows_hash_depends_on_that_row_alone(values, data):
    columns = [np.array(values), np.array(values[::-1])]
    place = data.draw(st.integers(0, len(values) - 1))
    assert copies.hashes(columns)[place] == copies.hashes([each[place : place + 1] for each in columns])[0]


def test_hashes_are_pinned_and_forgive_a_last_digit():
    pinned = [5487182403281085518, 17317466499402694656, 10870213958512683041]
    rows = [np.array([0.1 + 0.2, -0.0, np.nan]), np.array([1, 2, 3])]
    assert copies.hashes(rows).tolist() == copies.hashes([np.array([0.3, 0.0, -np.nan]), rows[1]]).tolist() == pinned
    learnt = LearntRows(np.array([1, 2**40 - 1], np.uint64))
    assert LearntRows.from_tensor(learnt.to_tensor()).hashes.tolist() == learnt.hashes.tolist()


def test_evaluate_leaves_out_the_rows_that_were_learnt(project):
    old, new = noise(100), noise(40, seed=1)
    old.to_csv("old.csv", index=False)
    run = bp_pipelines.train("train.epochs=2", data="old.csv", target="y", quiet=True)
    clean = bp_pipelines.evaluate(run, new)
    learnt = old.iloc[load("old.csv", "y").locate("test")[1]].pipe(lambda test: old.drop(test.index))
    pd.concat([learnt[:30], new]).iloc[:, ::-1].assign(extra="x").to_csv("mixed.csv", index=False, sep=";", decimal=",")
    mixed = project.json("evaluate", "last", "mixed.csv")
    assert (clean.learnt_rows, mixed["learnt_rows"], mixed["rows"]) == (0, 30, 40)
    assert mixed["metrics"] == pytest.approx(clean.metrics)

    own = bp_pipelines.evaluate(run, "old.csv")
    assert (own.learnt_rows, own.rows, own.metrics["rmse"]) == (85, 15, pytest.approx(run.metrics["test_rmse"]))
    nothing_new = bp_pipelines.evaluate(run, learnt)
    assert (nothing_new.learnt_rows, nothing_new.rows) == (85, 85)
    assert any("has learnt every row" in note for note in nothing_new.notes)


def test_rows_that_chance_repeats_are_known_in_the_training_frame_alone(project):
    rows = few_possible_rows("three flags")
    run = bp_pipelines.train("train.epochs=1", data=rows, target="y", quiet=True)
    assert [bp_pipelines.evaluate(run, each).learnt_rows for each in (rows, rows[::-1])] == [510, 0]

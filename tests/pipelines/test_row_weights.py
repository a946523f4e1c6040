"""`data.weight`: a row of weight 3 counts as three rows, in training and in every score."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

import bp
import bp_pipelines
from bp import metrics
from bp_pipelines.errors import InputError
from tests.tables import arrays, customers, least_squares_model, load

WEIGHED = customers().assign(people=lambda frame: np.where(frame.churn == "yes", 1, frame.visits % 3 * 4))


@pytest.mark.parametrize("engine", ["cpu", "numpy"])
@pytest.mark.parametrize("more", [{}, {"class_weight": "balanced"}, {"output": "identity"}])
def test_whole_weights_train_and_score_as_repeated_rows(engine, more):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(40, 3)), rng.integers(4, size=40)
    y = x[:, :2] ** 2 if "output" in more else x.argmax(axis=1)
    run = {"epochs": 4, "batch_size": 1000, "dtype": "float64", "engine": engine} | more
    weighted = bp.fit(x, y, sample_weight=counts, valid=(x, y, counts * 7), **run)
    x, y = x.repeat(counts, axis=0), y.repeat(counts, axis=0)
    repeated = bp.fit(x, y, valid=(x, y), **run)
    np.testing.assert_allclose(weighted.parameters, repeated.parameters, atol=1e-10)
    assert weighted.history[-1] == pytest.approx(repeated.history[-1], rel=1e-9)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.floats(0.01, 9)), max_size=30))
def test_weighted_auc_is_scikit_learns(rows):
    y, score, weights = map(np.array, zip((False, 1, 1.0), (True, 2, 0.5), *rows, strict=True))
    expected = peer.roc_auc_score(y, score, sample_weight=weights)
    assert metrics.auc(y, np.c_[-score, score], weights) == pytest.approx(expected)


def test_a_run_is_scored_by_weight_and_predicts_without_it(project, save):
    test = WEIGHED[300:]
    files = {"data": save(WEIGHED[:300]), "target": "churn", "quiet": True}
    run = bp_pipelines.train("data.weight=people", f"data.test_path={save(test, 'test.csv')}", **files)
    predicted = bp_pipelines.load_model(run.run_id).predict(test.drop(columns="people"))
    is_yes, by_weight = test.churn == "yes", {"sample_weight": test.people}
    assert run.metrics["test_loss"] == pytest.approx(peer.log_loss(is_yes, predicted.probability_yes, **by_weight))
    assert run.metrics["test_auc"] == pytest.approx(peer.roc_auc_score(is_yes, predicted.probability_yes, **by_weight))
    assert run.metrics["test_accuracy"] == pytest.approx(
        peer.accuracy_score(test.churn, predicted.prediction, **by_weight)
    )
    share = np.average(is_yes, weights=test.people)
    assert run.baselines["constant"]["test_accuracy"] == pytest.approx(max(share, 1 - share))
    assert bp_pipelines.reproduce(run.run_id, quiet=True).identical


def test_weights_follow_their_rows_and_are_not_inputs(save):
    frame = WEIGHED.assign(copy=WEIGHED.people, churn=WEIGHED.churn.mask(WEIGHED.index % 7 == 0))
    data = load(save(frame), weight="People", scale="none")
    assert "people" not in data.encoder.inputs.names
    assert data.weights("valid").tolist() == data.sample("valid", 999).x.by_name["copy"].tolist()


@pytest.mark.parametrize(
    ("cell", "problem"),
    [("", "row 7, column people: '' is a gap"), ("-2", "row 7.*negative"), ("many", "row 7.*many"), ("inf", "row 7")],
)
def test_a_bad_weight_is_named(save, cell, problem):
    frame = WEIGHED.assign(people=WEIGHED.people.astype(str).mask(WEIGHED.index == 5, cell))
    with pytest.raises(InputError, match=problem):
        load(save(frame), weight="people")


def test_rows_of_weight_zero_change_nothing(save):
    junk = WEIGHED.assign(income=WEIGHED.income.mask(WEIGHED.people == 0, 1e9))
    with_junk, without = (load(save(each), "income", weight="people") for each in (junk, junk[junk.people > 0]))
    assert arrays(with_junk) == arrays(without)


def test_a_file_with_no_header_is_predicted_without_its_weights(save):
    frame = WEIGHED[["people", "visits", "balance", "income"]]
    model = least_squares_model(load(save(frame.to_csv(index=False, header=False)), "4", weight="1"))
    whole, inputs = (model.predict(each.to_numpy()) for each in (frame, frame[["visits", "balance"]]))
    pd.testing.assert_frame_equal(whole, inputs)


def test_weights_that_cannot_be_used_are_refused(save):
    with pytest.raises(InputError, match="people is 0 in every row"):
        load(save(WEIGHED.assign(people=0)), weight="people")
    with pytest.raises(InputError, match="names the target"):
        load(save(WEIGHED), weight="churn")
    with pytest.raises(InputError, match="no column people"):
        load(save(WEIGHED), weight="people", test_path=str(save(pd.DataFrame(customers()), "test.csv")))

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import bp
from bp import detection


@st.composite
def labelled_rows(draw, classes):
    """Every class is present, and the probabilities have many ties."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    y = np.concatenate([np.arange(classes), rng.integers(classes, size=draw(st.integers(0, 40)))])
    said = rng.integers(1, 5, (len(y), classes)).astype(float)
    weights = rng.uniform(0.1, 3, len(y)) if draw(st.booleans()) else None
    return y, said / said.sum(axis=1, keepdims=True), weights


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None)])
@given(st.data())
def test_the_scores_are_scikit_learns(classes, positive, data):
    y, said, weights = data.draw(labelled_rows(classes))
    predicted, wanted = said.argmax(axis=1), range(classes) if positive is None else [positive]
    how = {"labels": list(wanted), "average": "macro", "sample_weight": weights, "zero_division": 0}
    expected = dict(
        zip(
            ("precision", "recall", "f1"),
            reference.precision_recall_fscore_support(y, predicted, **how)[:3],
            strict=True,
        )
    )
    areas = [reference.average_precision_score(y == label, said[:, label], sample_weight=weights) for label in wanted]
    expected["average_precision"] = np.mean(areas)
    expected["balanced_accuracy"] = reference.balanced_accuracy_score(y, predicted, sample_weight=weights)
    assert detection.scores(y, predicted, said, positive, weights) == pytest.approx(expected)


@pytest.mark.parametrize("score", ["f1", "balanced_accuracy"])
@given(rows=labelled_rows(2))
def test_no_threshold_is_better_than_the_chosen_one(score, rows):
    y, said, weights = rows

    def score_at(threshold):
        return detection.scores(y, (said[:, 1] >= threshold).astype(int), said, 1, weights)[score]

    chosen = detection.Thresholds.of(said[:, 1], y == 1, weights).best(score)
    assert score_at(chosen) == pytest.approx(max(map(score_at, said[:, 1])))


def test_validation_has_the_class_weights_of_the_training_rows():
    rng = np.random.default_rng(0)
    x, y, own = rng.normal(size=(300, 3)), (rng.random(300) < 0.1).astype(int), rng.uniform(1, 2, 300)
    valid = x[200:], y[200:], own[200:]
    model = bp.fit(x[:200], y[:200], valid=valid, class_weight="balanced", epochs=4, dtype="float64")
    weights = own[200:] / np.bincount(y[:200])[y[200:]]
    expected = reference.log_loss(y[200:], model.predict_proba(x[200:]), sample_weight=weights)
    assert min(each["valid_loss"] for each in model.history) == pytest.approx(expected)


def test_a_perceptron_converges_only_where_it_makes_no_mistake():
    x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    how = {"hidden": (), "loss": "perceptron", "init": "zeros", "optimizer": bp.Optimizer("sgd", 1.0), "target_loss": 0}
    assert bp.fit(x, [0, 1, 1, 0], **how).progress.stopped_by == "epochs"
    model = bp.fit(x, [0, 0, 0, 1], batch_size=1, **how)
    assert (model.progress.stopped_by, model.predict(x).tolist()) == ("target_loss", [0, 0, 0, 1])


def test_fit_matches_a_frames_columns_by_name_and_doubts_hundreds_of_classes():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    model = bp.fit(frame, frame.a * 3, epochs=2)
    assert model.predict(frame[["b", "a"]].assign(c="x")).tolist() == model.predict(frame.to_numpy()).tolist()
    with pytest.raises(ValueError, match="no column b"):
        model.predict(frame[["a"]])
    with pytest.warns(UserWarning, match="200 classes"):
        bp.fit(frame, np.arange(200), epochs=1)

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from bp_pipelines import BPClassifier, BPRegressor
from tests.simulation import trained
from tests.tables import customers

ROWS = customers(300)
X, Y = ROWS.drop(columns="churn"), ROWS.churn


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [BPClassifier, BPRegressor])
def test_scikit_learns_checks_pass(kind):
    by_design = {"check_sample_weight_equivalence_on_dense_data": "copies of a row fall into other batches and folds"}
    estimator = kind(hidden=[16], epochs=20, lr=0.03, folds=2, n_jobs=1)
    results = check_estimator(estimator, expected_failed_checks=by_design, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
    assert len(results) > 40


@pytest.mark.parametrize(
    ("estimator", "overrides", "target"),
    [
        (BPClassifier(overrides=["train.updates=300"]), "train.updates=300", "churn"),
        (
            BPClassifier(epochs=3, class_weight={"no": 3}, threshold="f1", positive="yes", random_state=4),
            "train.epochs=3 train.class_weight={no:3} model.threshold=f1 data.positive=yes seed=4 data.weight=w",
            "churn",
        ),
        (
            BPRegressor(hidden=(8,), scale_target="log", overrides=["data.valid_fraction=0", "train.updates=9"]),
            "model.hidden=[8] data.scale_target=log data.valid_fraction=0 train.updates=9",
            "income",
        ),
    ],
)
def test_it_has_the_bits_of_a_run_on_the_same_rows_as_a_file(save, tmp_path, estimator, overrides, target):
    weights = {"w": np.arange(300) % 4} if "data.weight" in overrides else {}
    path = save(ROWS.assign(**weights))
    result, model = trained(tmp_path, "data.test_fraction=0", *overrides.split(), data=str(path), target=target)
    estimator.fit(ROWS.drop(columns=target), ROWS[target], weights.get("w"))
    assert estimator.weights_sha256_ == result.weights_sha256
    again = pickle.loads(pickle.dumps(estimator))
    assert again.predict(ROWS.iloc[:, ::-1]).tolist() == model.predict(ROWS).prediction.tolist()


def test_it_works_in_a_pipeline_and_in_a_search():
    pipeline = make_pipeline(FunctionTransformer(), BPClassifier(epochs=80, folds=2, hidden=[16]))
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="roc_auc").min() > 0.85
    search = GridSearchCV(BPClassifier(epochs=15, folds=2, hidden=[16]), {"lr": np.array([1e-7, 1e-2])}, cv=2)
    assert search.fit(X, Y).best_params_ == {"lr": 1e-2}


def test_labels_and_columns_that_a_file_would_confuse_are_kept():
    labels = np.array(["NA", "", "1.0", "1"])
    frame = pd.DataFrame({"y": np.arange(200) % 4 + 0.5})
    model = BPClassifier(epochs=60, folds=2, categorical=["y"]).fit(frame, labels[np.arange(200) % 4])
    assert model.predict(frame[:4]).tolist() == labels.tolist()
    counter = np.column_stack([np.arange(200), np.arange(200) * 7 % 5])
    assert BPRegressor(epochs=30, folds=2).fit(counter, counter[:, 0] * 2.0).score(counter, counter[:, 0] * 2.0) > 0.9


def test_it_needs_no_ray_or_mlflow_and_writes_no_file(tmp_path):
    program = """
import sys
sys.modules.update(ray=None, mlflow=None)
from bp_pipelines import BPRegressor
print(BPRegressor(epochs=1).fit([[n % 7] for n in range(50)], range(50)).predict([[1]]).shape)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "(1,)\n"
    assert not list(tmp_path.iterdir())


def test_columns_and_classes_are_named_as_in_scikit_learn():
    x = pd.DataFrame(np.random.default_rng(0).integers(4, size=(90, 2)), columns=[1, 0])
    model = BPClassifier(epochs=2, categorical=[0], positive=2, overrides=["data.missing=[1]"]).fit(x, 1 + (x[0] > 1))
    assert [column.meaning.kind for column in model.model_.inputs.columns] == ["category", "number"]
    assert (model.predict_proba(x[[0, 1]]) == model.predict_proba(x)).all() and model.predict_proba(x).all()
    for overrides in (["data.positive=1"], ["train.epochs=3"]):
        with pytest.raises(ValueError, match=overrides[0].partition("=")[0]):
            BPClassifier(epochs=2, overrides=overrides).fit(x, x[0] > 1)


def test_ctrl_c_ends_a_fit_that_would_never_end_and_leaves_blas_its_threads():
    program = """
import os, signal, threading, time
import numpy as np, threadpoolctl
from bp_pipelines import BPRegressor

def interrupt():
    while threading.active_count() < 3:
        time.sleep(0.1)
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
model, rows = BPRegressor(epochs=10**9, n_jobs=2, overrides=["engine=numpy"]), np.random.default_rng(0).random((200, 3))
threadpoolctl.threadpool_limits(3, "blas")
threading.Thread(target=interrupt).start()
try:
    model.fit(rows[:, 1:], rows[:, 0])
except KeyboardInterrupt:
    print({each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120) == "{3}\n"


def test_a_dropped_column_is_warned_of_at_the_call_and_in_the_estimators_words():
    x = pd.DataFrame({"a": np.arange(60) / 7, "note": [f"call back in {number} days or so" for number in range(60)]})
    with pytest.warns(UserWarning, match="note") as caught:
        BPRegressor(epochs=1, folds=1).fit(x, np.sin(x["a"]))
    assert {each.filename for each in caught} == {__file__}
    assert not any("data.categorical" in str(each.message) for each in caught)

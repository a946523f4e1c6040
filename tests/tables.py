"""A small made-up table with a column of each kind, and short ways to read a table as bp does."""

import numpy as np
import pandas as pd

from bp import Network
from bp.objectives import Objective
from bp_pipelines.api import predicting
from bp_pipelines.config.schema import Data
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.tables.layout import find_layout
from bp_pipelines.data.tables.reader import TableFile
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from tests.compact import expanded


def customers(rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer id": [f"C{number:04}" for number in range(rows)],
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D"),
            "income": rng.uniform(900, 90_000, rows).round(2),
            "balance": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(0, 50, rows).round(1)),
            "visits": rng.integers(9, size=rows),
            "city": rng.choice(["Zürich", "New York", "Lima"], rows),
            "active": rng.random(rows) < 0.5,
        }
    )
    risk = frame.visits / 2 - frame.income / 20_000 + (frame.city == "Lima") + rng.normal(0, 0.7, rows)
    return frame.assign(churn=np.where(risk > 0, "yes", "no"))


def load(path, target="churn", **settings):
    config = Data(name="file", path=str(path), target=target, **{"scale_target": True, "folds": 1} | settings)
    return Loader().prepare(config, "float64")


def arrays(data):
    parts = [data.rows(part) for part in ("train", "valid", "test")]
    return [array.tobytes() for rows in parts for array in (expanded(rows.x), rows.y)]


def read_text(path, wanted):
    table = TableFile(path, find_layout(path, Data(), wanted, True))
    chunks = list(table.chunks())
    by_place = enumerate(table.names)
    return {name: [cell or "" for each in chunks for cell in each.table[at].to_pylist()] for at, name in by_place}


def least_squares_model(data):
    """A predictor of a numeric target, with bp's encoder and no training to wait for."""
    rows = data.rows("train")
    weights = np.linalg.lstsq(np.c_[expanded(rows.x), np.ones(len(rows))], data.encoder.target.encode(rows.y)[:, 0])[0]
    network = Network.of((data.encoder.inputs.width, 1))
    return Predictor([Member(1.0, data.encoder, network, Objective.of(data.encoder.target), weights)])


def predict_file(model, path, **settings):
    """What `bp predict` would write, and what it would say."""
    said = []
    predicted = pd.concat(predicting.predictions(model, path, [], Data(**settings), said.append))
    return predicted.prediction.tolist(), "\n".join(said)


def rare_class(rows, seed=0):
    """About one row in twelve is bad, and only `a` says anything about that."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 8)).round(2), columns=list("abcdefgh"))
    return frame.assign(y=np.where(1.1 * frame.a + rng.logistic(size=rows) > 2.9, "bad", "good"))


def noise(rows, seed=0):
    """No column says anything about `y`."""
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 7)).round(3), columns=list("abcdefy"))


def visits(patients, first=0):
    """Five similar rows for each patient, whose `y` can be learnt only by recognising the patient."""
    rows = noise(patients, seed=first).rename(index=lambda number: f"P{first + number}").rename_axis("patient_id")
    rows = rows.loc[rows.index.repeat(5)]
    return (rows + np.random.default_rng(first).normal(0, 0.05, rows.shape)).round(3).reset_index()

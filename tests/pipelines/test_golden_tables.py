"""A table's split and encoding give their pinned bits. A pinned hash is never changed."""

from pathlib import Path

import pytest

from bp.tables import as_compact
from bp_pipelines.config.schema import Data
from bp_pipelines.data.loader import Loader
from tests import golden

TABLE = Path(__file__).parents[1] / "fixtures" / "format1" / "rows.csv"
USUAL = {"name": "file", "path": str(TABLE), "target": "churn", "scale": "quantile", "bins": 8, "scale_target": True}
USUAL |= {"lookup": False, "folds": 1}
CASES = {
    "ramps": {},
    "no ramps": {"bins": 0},
    "standardised": {"scale": "standard"},
    "unscaled": {"scale": "none", "bins": 0},
    "rare levels": {"categorical": ["visits"], "max_categories": 4},
    "a numeric target": {"target": "income"},
    "another seed": {"seed": 3, "valid_fraction": 0.3},
    "split by time": {"split_by_time": "joined"},
    "split by group": {"split_by_group": "visits"},
    "looked up": {"lookup": True, "categorical": ["visits"]},
    "arrays with one scale": {"name": "digits", "path": None, "target": None, "scale": "shared"},
    "standardised arrays": {"name": "digits", "path": None, "target": None, "scale": "standard"},
}


def encoded_hash(case, dtype):
    data = Loader().prepare(Data(**USUAL | CASES[case]), dtype)
    parts = [data.rows(part) for part in ("train", "valid", "test")]
    encode = data.encoder.target.encode
    return golden.digest(*(array for rows in parts for array in (as_compact(rows.x).cells, encode(rows.y))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_the_encoded_rows_are_the_pinned_ones(case, dtype):
    assert encoded_hash(case, dtype) == golden.pinned("encoding")[f"{dtype}, {case}"]

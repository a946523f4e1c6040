"""How much each block of the scored rows adds to a score's error, from which two models' difference gets an interval.

Rows that are not independent share a block: those of one group, or of one stretch of time.
"""

import hashlib

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.assessment.paired import RowScore
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.records.kept import RowErrors

_MOST_BLOCKS, _STRETCHES_OF_TIME = 2000, 30
_FEWEST_LEFT_OUT, _MOST_LEFT_OUT, _ROWS_SCORED = 20, 200, 2_000_000  # the jackknife scores the rows for each block


def blocks_of(data: Prepared, part: str) -> HostArray:
    """A number from 0 for each row of the part."""
    (file, rows), keys, column = data.locate(part), data.source.keys, data.config.time_column
    ties = keys.times[column] if column else keys.groups
    if file is not data.source.main or ties is None:
        return np.arange(len(rows)) % _MOST_BLOCKS
    distinct, places = np.unique(ties[rows], return_inverse=True)
    return np.asarray(
        places * min(len(distinct), _STRETCHES_OF_TIME) // len(distinct) if column else places % _MOST_BLOCKS
    )


def _of_a_mean(outcomes: Outcomes, score: str) -> RowScore | None:
    if score == "loss":
        return RowScore.mean(outcomes.losses, outcomes.loss_weights)
    if score == "accuracy":
        return RowScore.mean(outcomes.predicted == outcomes.actual, outcomes.weights)
    if score == "mae":
        return RowScore.mean(np.abs(outcomes.predicted - outcomes.actual).mean(axis=1), outcomes.weights)
    return outcomes.common_score()[1] if score == "rmse" else None


def _by_jackknife(outcomes: Outcomes, score: str, blocks: HostArray) -> HostArray:
    """From the score without each block in turn."""
    count = int(blocks.max()) + 1
    rest = (outcomes.take(blocks != block) for block in range(count))
    without = np.array([each.scores().get(score, np.nan) for each in rest])
    return np.asarray((without.mean() - without) * (count - 1) / count)


def of(outcomes: Outcomes, score: str, blocks: HostArray) -> RowErrors | None:
    """None if these rows leave it undefined."""
    if not blocks.any():
        return None
    with np.errstate(all="ignore"):
        if mean := _of_a_mean(outcomes, score):
            errors = np.bincount(blocks, mean.errors)
        else:
            blocks = blocks % np.clip(_ROWS_SCORED // len(blocks), _FEWEST_LEFT_OUT, _MOST_LEFT_OUT)
            errors = _by_jackknife(outcomes, score, blocks)
    digest = hashlib.sha256(blocks.astype(np.int64).tobytes()).hexdigest()[:16]
    return RowErrors(digest, [float(f"{each:.7g}") for each in errors]) if np.isfinite(errors).all() else None

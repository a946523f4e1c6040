"""How much of `sweep.minutes` is left for training."""

import math
import time
from collections import deque

from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.tracking.receipts import Receipts

# What is kept back for the ensemble, the test scores and MLflow, and for each trial that MLflow does not have yet.
_CLOSING_SECONDS, _CLOSING_SHARE, _SECONDS_TO_SEND = 6.0, 0.03, 0.08
_COMPLETED_TRIALS, _COMPLETING_COST = 6, 1.5


class Budget:
    def __init__(self, job: JobOnDisk, completes: bool = False) -> None:
        """`completes` says whether the job will end with a refit, or with scores for unseen ids."""
        self._job, self._receipts = job, Receipts(job.folder.receipts)
        self._unsent: deque[int] = deque()  # the journal's size at the end of each such trial
        self._journal_size, self._ended = job.journal.size, 0
        self._completes = completes

    def note_trials_ended(self, count: int) -> None:
        if self._job.journal.size > self._journal_size:  # else they ended before the job was resumed
            self._unsent += [self._job.journal.size] * count
            self._ended += count

    def seconds_left(self) -> float:
        self._receipts.refresh()
        while self._unsent and (self._unsent[0] <= self._receipts.offset or not self._receipts.answered):
            self._unsent.popleft()
        seconds = 60 * (self._job.spec.sweep.minutes or math.inf) * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        spent = time.monotonic() - self._job.opened
        # The trials that are completed are taken to cost a little more than the average trial has so far.
        to_complete = (
            _COMPLETING_COST * spent * min(1, _COMPLETED_TRIALS / max(1, self._ended)) if self._completes else 0
        )
        return seconds - _SECONDS_TO_SEND * len(self._unsent) - spent - to_complete

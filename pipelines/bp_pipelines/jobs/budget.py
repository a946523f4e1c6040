"""How much of `sweep.minutes` is left for training."""

import math
import time
from collections import deque

from bp_pipelines.records.job import Job
from bp_pipelines.tracking.receipts import Receipts

# What is kept back for the ensemble, the test scores and MLflow, and for each trial that MLflow does not have yet.
_CLOSING_SECONDS, _CLOSING_SHARE, _SECONDS_TO_SEND = 6.0, 0.03, 0.08


class Budget:
    def __init__(self, job: Job) -> None:
        self._job, self._receipts = job, Receipts(job.folder.receipts)
        self._unsent: deque[int] = deque()  # the journal's size at the end of each such trial
        self._journal_size = job.journal.size

    def note_trials_ended(self, count: int) -> None:
        if self._job.journal.size > self._journal_size:  # else they ended before the job was resumed
            self._unsent += [self._job.journal.size] * count

    def seconds_left(self) -> float:
        self._receipts.refresh()
        while self._unsent and (self._unsent[0] <= self._receipts.offset or not self._receipts.answered):
            self._unsent.popleft()
        seconds = 60 * (self._job.spec.sweep.minutes or math.inf) * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        return seconds - _SECONDS_TO_SEND * len(self._unsent) - (time.monotonic() - self._job.opened)

"""What the sender has done with a job's journal. The sender appends; the driver, and later senders, read.

Receipts only save work. If they are lost, the next sender finds the runs by their tags and sends everything again.
"""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from bp_pipelines.records.lines import LineReader
from bp_pipelines.serial import from_json


class SenderState(StrEnum):
    OPENED = "opened"
    REFUSED = "refused"
    SENDING = "sending"
    FAILING = "failing"
    KILLED = "killed"  # the driver has gone, and its unfinished runs are marked


@dataclass(frozen=True)
class Receipt:
    state: SenderState | None = None
    error: str | None = None
    afresh: bool = False  # the store is another one, which has none of the runs so far
    experiment_id: str | None = None
    trial: int | None = None  # whose run or model the next two are; None is a sweep's parent
    run_id: str | None = None
    model_uri: str | None = None
    has_view: bool | None = None  # whether the store took the sweep's view of its trials
    offset: int | None = None  # the journal is in MLflow up to this byte
    journal_checksum: int | None = None  # of those bytes


class Receipts:
    def __init__(self, path: Path) -> None:
        self._reader = LineReader(path)
        self.run_ids: dict[int | None, str] = {}
        self.model_uris: dict[int | None, str] = {}
        self.experiment_id: str | None = None
        self.has_view = True  # until the store refuses it
        self.offset = 0
        self.journal_checksum: int | None = 0
        self.state: SenderState | None = None
        self.error: str | None = None
        self.answered = False  # whether a sender has opened the store, or been refused
        self.is_damaged = False
        self.refresh()

    def refresh(self) -> bool:
        """Whether there was news other than a failure."""
        progressed = False
        for line in self._reader.new():
            try:
                self._add(from_json(Receipt, line))
            except ValueError:
                self.is_damaged = True
            progressed |= self.error is None
        return progressed

    def _add(self, receipt: Receipt) -> None:
        if receipt.afresh:
            self.run_ids, self.model_uris, self.offset, self.journal_checksum = {}, {}, 0, 0
        self.experiment_id = receipt.experiment_id or self.experiment_id
        if receipt.run_id:
            self.run_ids[receipt.trial] = receipt.run_id
        if receipt.model_uri:
            self.model_uris[receipt.trial] = receipt.model_uri
        if receipt.has_view is not None:
            self.has_view = receipt.has_view
        if receipt.offset is not None:
            self.offset, self.journal_checksum = receipt.offset, receipt.journal_checksum
        self.state, self.error = receipt.state or self.state, receipt.error
        self.answered |= receipt.state in (SenderState.OPENED, SenderState.REFUSED)

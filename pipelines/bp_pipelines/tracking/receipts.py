"""What the sender has done with a job's journal. The sender appends; the driver, and later senders, read."""

from pathlib import Path

from bp_pipelines.jobs.journal import Reader


class Receipts:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "receipts.jsonl"
        self._reader = Reader(self.path)
        self.run_ids: dict[int | None, str] = {}
        self.model_uris: dict[int | None, str] = {}
        self.ended: set[int | None] = set()
        self.offset = 0  # the journal is in MLflow up to here
        self.state = "new"  # then opened or refused; sending or failing; at last killed, if the job did not end
        self.answered = False  # whether a sender has opened the store, or been refused
        self.error: str | None = None
        self.refresh()

    def refresh(self) -> bool:
        """Whether there was news other than a failure."""
        progressed = False
        for receipt in self._reader.new():
            if "afresh" in receipt:
                self.run_ids, self.model_uris, self.ended, self.offset = {}, {}, set(), 0
            if "run_id" in receipt:
                self.run_ids[receipt["trial"]] = receipt["run_id"]
            if "model_uri" in receipt:
                self.model_uris[receipt["trial"]] = receipt["model_uri"]
            self.ended.update(receipt.get("ended", ()))
            self.offset = receipt.get("offset", self.offset)
            self.state, self.error = receipt.get("state", self.state), receipt.get("error")
            self.answered |= receipt.get("state") in ("opened", "refused")
            progressed |= self.error is None
        return progressed

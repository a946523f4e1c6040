"""How the driver starts its sender, waits for it and stops it. The driver itself never imports MLflow to train."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from bp_pipelines.config.schema import Tracking
from bp_pipelines.errors import InputError
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.tracking.location import WITHOUT_PRINTING, is_new_store, sqlite_file
from bp_pipelines.tracking.receipts import Receipts, SenderState

_OPEN_SECONDS = 120  # the sender gives up on a silent server long before; this is for a new database on a slow machine


class Tracker:
    def __init__(self, folder: JobFolder, tracking: Tracking) -> None:
        self._tracking, self.is_local = tracking, sqlite_file(tracking.uri) is not None
        self._need_not_wait = is_new_store(tracking.uri) and not folder.receipts.exists()
        self.receipts = Receipts(folder.receipts)
        self.receipts.answered = False
        # The URI may hold a password, so it goes by the environment.
        environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_RUN_ID"} | {
            "MLFLOW_TRACKING_URI": tracking.uri,
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a blind retry could create a run twice
            "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
            "OPENBLAS_NUM_THREADS": "1",
            **WITHOUT_PRINTING,
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "bp_pipelines.tracking.sending", str(folder.path), tracking.experiment],
            env=environment,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of Ctrl-C's reach, since it has the runs to mark
        )

    def wait_until_open(self) -> None:
        """A store that is yet to be made cannot refuse us, so work starts while it is made."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while not self._need_not_wait and not self.receipts.answered:
            alive = self._process.poll() is None
            self.receipts.refresh()
            if not self.receipts.answered and (not alive or time.monotonic() > deadline):
                raise InputError("cannot open MLflow: the process that talks to it did not start")
            time.sleep(0.02)
        if self.receipts.answered and self.receipts.state == SenderState.REFUSED:
            raise InputError(str(self.receipts.error))

    def deliver(self, journal_size: int, say: Callable[[str], None]) -> str | None:
        """Waits for MLflow to hold the whole journal. Returns None if it does, else why not."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")
        receipts, patience = self.receipts, self._tracking.wait_seconds
        started = last_progress = time.monotonic()
        has_said = False
        while receipts.offset < journal_size:
            alive = self._process.poll() is None
            if receipts.refresh():
                last_progress = time.monotonic()
            elif not alive:
                return receipts.error or "the process that talks to MLflow has ended"
            # A silent sender may be busy with a large upload, so it is given longer than one that reports errors.
            if time.monotonic() - last_progress > (patience if receipts.error else max(10 * patience, _OPEN_SECONDS)):
                return receipts.error or "it does not answer"
            if (waited := time.monotonic() - started) > 5 and not has_said:
                has_said = True
                say(f"waiting for MLflow{f' ({receipts.error})' if receipts.error else ''}")
            time.sleep(min(0.5, 0.02 + waited / 50))
        return None

    def stop(self, grace_seconds: float) -> None:
        """Within the grace, the sender marks unfinished runs KILLED."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        finally:
            self._process.kill()
            self._process.wait()
        self.receipts.refresh()

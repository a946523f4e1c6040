"""The sender's process: `python -m bp_pipelines.tracking.sending FOLDER EXPERIMENT`.

Training never waits for it. When standard input closes, the driver has gone: what is left is sent, and the runs that
it left unfinished are marked KILLED.
"""

import gc
import os
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

if TYPE_CHECKING:
    from bp_pipelines.tracking.sender import Sender

_GATHER_SECONDS = 2.0  # a call costs much the same for one point as for a hundred
_RETRY_SECONDS = 2.0


def _follow(sender: "Sender", complete: threading.Event, driver_gone: threading.Event) -> None:
    resumed, started = bool(sender.receipts.run_ids), time.monotonic()
    while not driver_gone.is_set():
        try:
            if resumed:
                sender.mark_unfinished("RUNNING")
                resumed = False
            if (sent := sender.send_batch()) < sender.BATCH_ENTRIES:
                gather = min(
                    _GATHER_SECONDS, (time.monotonic() - started) / 30
                )  # a short job should not end on a backlog
                driver_gone.wait(0 if sent else 0.05) if complete.is_set() else complete.wait(max(0.05, gather))
        except Exception as error:
            sender.fail(error)
            driver_gone.wait(_RETRY_SECONDS)


def _wind_up(sender: "Sender") -> None:
    try:
        sender.mark_unfinished("KILLED")  # at once, since the backlog may take longer than we are given
        if sum(iter(sender.send_batch, 0)):
            sender.mark_unfinished("KILLED")
        sender.note(state="killed")
    except Exception as error:
        sender.fail(error)


def main() -> None:
    folder, complete, driver_gone = Path(sys.argv[1]), threading.Event(), threading.Event()

    def watch() -> None:
        sys.stdin.readline()  # the driver writes a line when the journal is complete
        complete.set()
        sys.stdin.read()
        driver_gone.set()

    threading.Thread(target=watch, daemon=True).start()
    gc.set_threshold(200_000)  # by default, collecting takes a quarter of MLflow's import
    from bp_pipelines.tracking.sender import Sender

    with FileLock(folder / "sender.lock"):
        sender = Sender(folder, os.environ["MLFLOW_TRACKING_URI"], sys.argv[2])
        if sender.open():
            _follow(sender, complete, driver_gone)
            _wind_up(sender)
    os._exit(0)  # without waiting for the thread that reads standard input


if __name__ == "__main__":
    main()

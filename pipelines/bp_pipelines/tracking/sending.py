"""The sender's process: `python -m bp_pipelines.tracking.sending FOLDER EXPERIMENT`.

Training never waits for it. When standard input closes, the driver has gone: what is left is sent, and the runs that
it left unfinished are marked KILLED.
"""

import gc
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from bp_pipelines.records.folder import JobFolder
from bp_pipelines.tracking.receipts import Receipt, SenderState

if TYPE_CHECKING:
    from bp_pipelines.tracking.sender import Sender

_GATHER_SECONDS = 2.0  # points are gathered for this long, since a call costs much the same for one as for a hundred
_RETRY_SECONDS = 2.0
_POLL_SECONDS = 0.05


def _follow(sender: "Sender", complete: threading.Event, driver_gone: threading.Event) -> None:
    is_marked, started = False, time.monotonic()
    while not driver_gone.is_set():
        try:
            if not is_marked:
                sender.mark_resumed()
                is_marked = True
            sent = sender.send_batch(driver_gone.is_set)
        except Exception as error:
            sender.fail(error)
            driver_gone.wait(_RETRY_SECONDS)
            continue
        if not complete.is_set() and sent < sender.BATCH_ENTRIES:
            # The pause grows with the job's age, so that a short job does not end with a backlog.
            complete.wait(max(_POLL_SECONDS, min(_GATHER_SECONDS, (time.monotonic() - started) / 30)))
        elif not sent:
            driver_gone.wait(_POLL_SECONDS)


def _wind_up(sender: "Sender") -> None:
    try:
        sender.mark_killed()  # at once, since the backlog may take longer than this process is given
        if sum(iter(sender.send_batch, 0)):
            sender.mark_killed()
        sender.note(Receipt(SenderState.KILLED))
    except Exception as error:
        sender.fail(error)


def main() -> None:
    folder, complete, driver_gone = JobFolder(Path(sys.argv[1])), threading.Event(), threading.Event()

    def watch() -> None:
        sys.stdin.readline()  # the driver writes a line when the journal is complete
        complete.set()
        sys.stdin.read()
        driver_gone.set()

    # `ray job stop` and Slurm send this to every process of a job. The driver then ends, and its runs must be marked.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    gc.set_threshold(1_000_000)  # by default, collecting takes a quarter of MLflow's import
    from bp_pipelines.tracking.sender import Sender
    from bp_pipelines.tracking.throttling import waiting_if_throttled

    with FileLock(folder.sender_lock):
        sender = Sender(folder, os.environ["MLFLOW_TRACKING_URI"], sys.argv[2])
        if sender.open():
            with waiting_if_throttled(math.inf, sender.note_progress):
                _follow(sender, complete, driver_gone)
                _wind_up(sender)
    os._exit(0)  # without waiting for the thread that reads standard input


if __name__ == "__main__":
    main()

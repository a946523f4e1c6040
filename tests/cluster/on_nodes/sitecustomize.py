"""Loaded on the autoscaled nodes. A trial without end is there to hold its node, so it rests after each epoch."""

import sys
import time

_ENDLESS = 1_000_000  # epochs

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from bp.training import Trainer

    def _run(trainer, until=None, real=Trainer.run):
        for scores in real(trainer, until):
            yield scores
            time.sleep(0.2 if trainer.plan.epochs >= _ENDLESS else 0)

    Trainer.run = _run

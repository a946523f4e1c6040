"""Waiting for a server that answers "too many requests".

MLflow's own retries are off, since a blind one could create a run twice. But a server that throttles a request has not
acted on it, so that one is safe to send again.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from http import HTTPStatus
from typing import Any

from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from bp_pipelines.tracking.mlflow_internals import requests_through

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


def _asked_pause(response: Any) -> float:
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0.0


def waiting_if_throttled(
    most_seconds: float, on_getting_through: Callable[[], None] = lambda: None
) -> AbstractContextManager[None]:
    """Within this, a throttled request waits as long as Retry-After asks, and without that twice as long each time."""

    def patiently(send: Callable[[], Any]) -> Any:
        waited, own_pause = 0.0, _FIRST_PAUSE
        while (response := send()).status_code == HTTPStatus.TOO_MANY_REQUESTS:
            pause = _asked_pause(response) or own_pause
            if waited + pause > most_seconds:
                return response
            time.sleep(pause)
            waited, own_pause = waited + pause, min(2 * own_pause, _LONGEST_PAUSE)
        if waited:
            on_getting_through()
        return response

    return requests_through(patiently, HTTPStatus.TOO_MANY_REQUESTS)

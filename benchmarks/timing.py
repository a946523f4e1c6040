"""Timing several contenders in turns, so that a noisy machine disturbs them alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def medians(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Seconds for one call of each, after one call to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(names: Iterable[str]) -> None:
    names = list(names)
    row(*names)
    print("|---" * len(names) + "|")

"""Timing several contenders in turns, so that a noisy machine disturbs them alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def medians(contenders: Mapping[str, Callable[[], object]], rounds: int, warm_up: bool = True) -> dict[str, float]:
    """Seconds for one call of each."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, call in contenders.items():
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(names: Iterable[str]) -> None:
    names = list(names)
    row(*names)
    print("|---" * len(names) + "|")

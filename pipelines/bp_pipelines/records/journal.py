"""A job's events as lines of JSON, and what can be saved of them when some lines are damaged."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from bp_pipelines.errors import Damaged
from bp_pipelines.records import events
from bp_pipelines.records.events import Event, trial_of
from bp_pipelines.records.lines import LineReader
from bp_pipelines.storage import Json

_CONCLUDING = events.WinnerChosen | events.WinnerScored | events.LayersShown | events.EnsembleChosen | events.JobEnded


@dataclass(frozen=True)
class Entry:
    event: Event
    time: int  # milliseconds since 1970
    place: int  # how many events of the same trial came before, so that a lost one is noticed

    def to_json(self) -> Json:
        return events.to_json(self.event) | {"time": self.time, "place": self.place}


class Numbering:
    """Counts each trial's events, and those of the job as a whole."""

    def __init__(self) -> None:
        self._counts: Counter[int | None] = Counter()

    def next_place(self, event: Event) -> int:
        return self._counts[trial_of(event)]

    def entry(self, event: Event, time: int) -> Entry:
        entry = Entry(event, time, self.next_place(event))
        self._counts[trial_of(event)] += 1
        return entry


def parse(line: Json | None) -> Entry | None:
    """None if the line is damaged."""
    if line is None:
        return None
    try:
        return Entry(events.from_json(line), line["time"], line["place"])
    except (KeyError, ValueError):
        return None


def entries(reader: LineReader) -> Iterator[Entry]:
    for entry in map(parse, reader.new()):
        if entry is None:
            raise Damaged(f"{reader.path} is damaged")
        yield entry


def salvage(
    first: Entry, found: Iterable[Entry | None], files_are_whole: Callable[[Event], bool]
) -> Iterator[Entry | None]:
    """The entries that can be relied on, with None in place of each that cannot. `first` is the job's start.

    A trial is believed up to its first lost event, and other trials are not touched by that loss. The choice of a
    winner rests on every trial, so it is dropped after any loss. The job then redoes whatever is missing.
    """
    numbering, anything_lost = Numbering(), False
    yield numbering.entry(first.event, first.time)
    for entry in found:
        if entry and isinstance(entry.event, events.JobStarted):
            continue
        if (
            entry is None
            or entry.place != numbering.next_place(entry.event)
            or (anything_lost and isinstance(entry.event, _CONCLUDING))
            or not files_are_whole(entry.event)
        ):
            anything_lost = True
            yield None
        else:
            yield numbering.entry(entry.event, entry.time)

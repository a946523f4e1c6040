"""What a report says of each setting: its mean scores, their spread, and how far it is from the best."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

import numpy as np

from bp.arrays import HostArray
from bp.objectives import Scores
from bp_pipelines.assessment import paired
from bp_pipelines.assessment.paired import Difference
from bp_pipelines.assessment.settings import Repeat, Setting
from bp_pipelines.records.kept import Measures
from bp_pipelines.records.results import Status
from bp_pipelines.storage import Json

Interval = Literal["paired", "by_split", "unpaired", "rows"]


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None  # by n - 1, so one repeat has none

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        return Spread(fmean(values), stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Finding:
    """A setting's row in a report."""

    varied: Json
    autos: Json  # its values of those that changed
    group: int  # it is compared within those that were validated on the same rows
    status: Status
    repeats: int
    parameters: int | None
    metrics: dict[str, Spread]
    against_best: Difference | None  # None if it did not finish
    test_against_best: Difference | None
    interval: Interval | None  # the kind of both. The best has none
    run_ids: list[str]
    command: str | None  # that trains its first repeat


def needs_rows(setting: Setting, best: Setting) -> bool:
    return setting is not best and min(len(setting.repeats), len(best.repeats)) == 1


def _by_split(setting: Setting, scores: HostArray) -> HostArray:
    found = defaultdict(list)
    for each, score in zip(setting.repeats, scores, strict=True):
        found[each.seeds[0]].append(score)
    return np.array(list(map(fmean, found.values())))


def _kind(setting: Setting, best: Setting) -> Interval:
    """Repeats on one split share its luck. So where there are several splits, it is those that are counted."""
    if needs_rows(setting, best):
        return "rows"
    seeds, theirs = ([each.seeds for each in own.repeats] for own in (setting, best))
    if seeds != theirs:
        return "unpaired"
    return "by_split" if len({split for split, _ in seeds}) > 1 else "paired"


class Comparer:
    def __init__(self, metric: str, measures: Mapping[str, Measures], with_test: bool) -> None:
        """`measures` are by run id. A trial that lacks them has no test scores, and no interval from its rows."""
        self._metric, self._measures, self._with_test = metric, measures, with_test

    def _scores(self, repeat: Repeat) -> Scores:
        own = {name: value for name, value in repeat.result.metrics.items() if not name.startswith("test_")}
        return own | (self._measures.get(repeat.run_id, Measures()).test if self._with_test else {})

    def _by_rows(self, difference: float, setting: Setting, best: Setting, metric: str) -> Difference:
        part, repeats = metric.partition("_")[0], [*setting.repeats, *best.repeats]
        found = [self._measures.get(each.run_id, Measures()).row_errors.get(metric) for each in repeats]
        known = [each for each in found if each]
        if len(known) < len(found) or len({e.blocks for e in known}) > 1 or len({e.rows(part) for e in repeats}) > 1:
            return Difference(difference)
        ours, theirs = np.split(np.array([each.errors for each in known]), [len(setting.repeats)])
        return paired.with_interval(difference, ours.mean(axis=0) - theirs.mean(axis=0))

    def _difference(self, setting: Setting, best: Setting, metric: str) -> Difference | None:
        if not setting.is_ranked(self._metric) or not setting.is_comparable(best, metric.partition("_")[0]):
            return None
        ours, theirs = (np.array([self._scores(e).get(metric, np.nan) for e in own.repeats]) for own in (setting, best))
        if np.isnan([*ours, *theirs]).any():
            return None
        if setting is best:
            return Difference(0.0, 0.0, 0.0)
        difference = fmean(ours) - fmean(theirs)
        kinds: dict[Interval, Callable[[], Difference]] = {
            "rows": lambda: self._by_rows(difference, setting, best, metric),
            "paired": lambda: paired.of_repeats(ours, theirs),
            "by_split": lambda: paired.of_repeats(_by_split(setting, ours), _by_split(best, theirs)),
            "unpaired": lambda: paired.of_unpaired_repeats(ours, theirs),
        }
        return kinds[_kind(setting, best)]()

    def finding(self, setting: Setting, best: Setting, group: int, varied: Json, autos: Sequence[str]) -> Finding:
        scores, first = list(map(self._scores, setting.repeats)), setting.repeats[0]
        shared = [name for name in scores[0] if all(name in each for each in scores)]
        against = self._difference(setting, best, self._metric)
        test_metric = f"test_{self._metric.partition('_')[2]}"
        return Finding(
            varied=varied,
            autos={key: setting.value(key) for key in autos},
            group=group,
            status=setting.status,
            repeats=len(scores),
            parameters=first.result.parameters,
            metrics={name: Spread.of([each[name] for each in scores]) for name in shared},
            against_best=against,
            test_against_best=self._difference(setting, best, test_metric) if self._with_test else None,
            interval=_kind(setting, best) if against and against.low is not None and setting is not best else None,
            run_ids=[each.run_id for each in setting.repeats],
            command=first.kept.label.command,
        )

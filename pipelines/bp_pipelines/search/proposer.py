"""Where a search looks next, a wave of settings at a time.

A wave is proposed from the scores of a fixed number of the earliest settings, and waits until it has them. The
settings after them are its lag. Of a fixed number of those it waits for a glimpse, which is a score on the first
folds. The rest may still be training, and any other score is ignored even if it is known.
"""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from bp_pipelines.config.space import Point
from bp_pipelines.records.spec import Spec
from bp_pipelines.search import proposals
from bp_pipelines.search.ranking import Setting, Standing, best_first, order

# TPE sees only the best and the latest settings, so that a late proposal costs no more than an early one.
_BEST_KEPT, _LATEST_KEPT = 100, 200
_CHILDREN_FOR_A_PLACE = 30  # that are drawn at most, in search of cheap ones
_MOST_REPEATS = 50  # proposals in a row that were all tried before, after which a small space counts as used up


class Planned(Protocol):
    """What points come to, once their configs are settled."""

    def key_of(self, point: Point) -> bytes:
        """Points with one key are the same setting."""

    def work_of(self, point: Point) -> int: ...

    def values_of(self, setting: Setting) -> Point:
        """Its value on every axis."""


class Proposer:
    def __init__(self, spec: Spec, planned: Planned) -> None:
        self._space, self._sweep, self._lag, self._planned = spec.space, spec.sweep, spec.lag, planned
        self._is_thrifty = spec.races
        self._tried: set[bytes] = set()
        self._unseen: deque[Setting] = deque()
        self._scored: dict[int, Standing] = {}  # of the unseen, by each one's first trial
        self._ranked: list[Standing] = []  # those that have been seen, best first
        self._latest: deque[Standing] = deque(maxlen=_LATEST_KEPT)
        self._glimpses: dict[int, Standing] = {}  # by each setting's first trial
        self._glimpsed_whole: set[int] = set()
        self._untried_first = deque(spec.space.first_points)
        self._blind, self._drawn = proposals.sobol(spec.space.axes, spec.sweep.seed, 0), 0

    def add(self, setting: Setting, key: bytes) -> None:
        self._tried.add(key)
        self._unseen.append(setting)

    def score(self, standing: Standing) -> None:
        self._scored[standing.setting.trials.start] = standing

    def glimpse(self, standing: Standing, is_whole: bool = False) -> None:
        """A setting that meets no rung trains all its folds at once, so its whole score comes as soon.

        A setting without folds has no scores here, since its early epochs would mislead.
        """
        self._glimpses[standing.setting.trials.start] = standing
        self._glimpsed_whole.update([standing.setting.trials.start] * is_whole)

    def next_wave(self) -> list[Point] | None:
        """None while it waits for scores, and empty once the search is over. Its settings must then be added.

        A wave that was left short, as by a search's first budget, is filled with the points that it would have had.
        """
        sweep, count = self._sweep, len(self._ranked) + len(self._unseen)
        is_random = sweep.method == "random"
        wave, begun = (0, 0) if is_random else divmod(count, sweep.wave)
        wanted = min(math.inf if is_random and not sweep.minutes else sweep.wave - begun, int(sweep.trials) - count)
        if wanted <= 0:
            return []
        if not self._see((wave - self._lag.waves(wave, sweep.wave)) * sweep.wave):
            return None
        if (glimpsed := self._glimpsed((wave - self._lag.unseen_waves(wave, sweep.wave)) * sweep.wave)) is None:
            return None
        points: dict[bytes, Point] = {}
        while self._untried_first and len(points) < wanted:
            self._take(self._untried_first.popleft(), points)
        if self._ranked or glimpsed:
            # Sobol's points fill the wave if the method only repeats itself.
            for stream in (self._guided(wave, glimpsed), proposals.sobol(self._space.axes, sweep.seed, wave)):
                self._fill(points, wanted, stream, _MOST_REPEATS + begun, repeats=0)
        else:
            # It counts as if the stream began anew for each wave, since it does in a job that is resumed.
            self._drawn += self._fill(points, wanted, self._blind, _MOST_REPEATS + count, repeats=self._drawn)
        return list(points.values())

    def _see(self, count: int) -> bool:
        """Whether the first `count` settings all have their scores."""
        while len(self._ranked) < count and self._unseen[0].trials.start in self._scored:
            standing = self._scored.pop(self._unseen.popleft().trials.start)
            bisect.insort(self._ranked, standing, key=order)
            self._latest.append(standing)
        return len(self._ranked) >= count

    def _glimpsed(self, count: int) -> list[Standing] | None:
        """Of those among the first `count` settings that are not seen yet, best first. None while any is missing."""
        waited_for = itertools.islice(self._unseen, count - len(self._ranked) if self._lag.glimpsed else 0)
        found = [self._glimpses.get(setting.trials.start) for setting in waited_for]
        return None if None in found else best_first(each for each in found if each and each.scores)

    def _parents(self, glimpsed: list[Standing]) -> list[Setting]:
        """The best by their whole scores, in turns with any that have begun better than one of those did."""

        def is_partial(glimpse: Standing) -> bool:
            return bool(glimpse.scores) and glimpse.setting.trials.start not in self._glimpsed_whole

        whole = itertools.chain(self._ranked[: proposals.PARENTS], itertools.filterfalse(is_partial, glimpsed))
        seen = best_first(whole)[: proposals.PARENTS]
        began = [each for own in seen if (each := self._glimpses.get(own.setting.trials.start)) and is_partial(each)]
        promising = [each for each in filter(is_partial, glimpsed) if not began or order(each) < max(map(order, began))]
        in_turns = itertools.chain.from_iterable(itertools.zip_longest(seen, promising))
        return [each.setting for each in in_turns if each][: proposals.PARENTS]

    def _guided(self, wave: int, glimpsed: list[Standing]) -> Iterator[Point]:
        axes, seed = self._space.axes, self._sweep.seed
        if self._sweep.method == "tpe":
            kept = {each.setting.trials: each for each in itertools.chain(self._ranked[:_BEST_KEPT], self._latest)}
            return proposals.tpe(axes, seed, wave, [each.setting.point for each in best_first(kept.values())])
        best = self._parents(glimpsed)
        children = proposals.local(axes, seed, wave, [self._planned.values_of(each) | each.point for each in best])
        if not self._is_thrifty:
            return children
        # A small network adds as much to an ensemble as a large one, so only later waves may outgrow their parents.
        most = wave * sum(self._planned.work_of(each.point) for each in best) // len(best)
        tried = itertools.islice(children, _CHILDREN_FOR_A_PLACE * self._sweep.wave)
        return (child for child in tried if self._planned.work_of(child | self._space.common) <= most)

    def _take(self, point: Point, points: dict[bytes, Point]) -> bool:
        point = point and point | self._space.common
        if is_new := (key := self._planned.key_of(point)) not in self._tried and key not in points:
            points[key] = point
        return is_new

    def _fill(self, points: dict[bytes, Point], wanted: float, stream: Iterator[Point], most: int, repeats: int) -> int:
        """Gives up after `most` repeats in a row. Returns how many points it drew."""
        drawn = 0
        while len(points) < wanted and repeats < most and (point := next(stream, None)) is not None:
            repeats = 0 if self._take(point, points) else repeats + 1
            drawn += 1
        return drawn

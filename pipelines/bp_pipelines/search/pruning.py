"""Who goes on at a rung: the best settings, as in successive halving, or those that an ensemble has a use for."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bp_pipelines.search.ranking import Setting, Standing, best_first, order


@dataclass(frozen=True)
class Rung:
    number: int
    share: float  # of each trial's own folds, or without folds of its epochs

    def of(self, count: int) -> int:
        return max(1, round(self.share * count))


@dataclass(frozen=True)
class Verdict:
    setting: Setting
    rung: int
    goes_on: bool


class _Round:
    """One rung of a bracket."""

    def __init__(self, number: int, entrants: int, eta: int) -> None:
        self._number, self._missing, self._places = number, entrants, math.ceil(entrants / eta)
        self._ranked: list[Standing] = []
        self._undecided: set[int] = set()  # by each setting's first trial
        self.survivors = 0

    @property
    def is_over(self) -> bool:
        return not self._missing

    def arrive(self, standing: Standing) -> Iterator[Verdict]:
        self._missing -= 1
        safe = self._places - self._missing  # so many stay in, even if all who are missing turn out better
        changed = {safe - 1, self._places}
        if standing.scores:
            changed.add(place := bisect.bisect(self._ranked, order(standing), key=order))
            self._ranked.insert(place, standing)
            self._undecided.add(standing.setting.trials.start)
        else:
            yield Verdict(standing.setting, self._number, goes_on=False)
        for place in sorted(place for place in changed if 0 <= place < len(self._ranked)):
            setting = self._ranked[place].setting
            if setting.trials.start in self._undecided and not safe <= place < self._places:
                self._undecided.remove(setting.trials.start)
                self.survivors += place < safe
                yield Verdict(setting, self._number, goes_on=place < safe)


class Bracket:
    """Settings that compete with each other. At each rung the best one in `eta` go on, rounded up.

    A verdict is given as soon as no score that is still missing could change it. So the order in which the scores
    arrive decides when a setting hears, but never what.
    """

    def __init__(self, entrants: int, eta: int) -> None:
        self._eta, self._rung, self._round = eta, 0, _Round(0, entrants, eta)
        self._early: dict[int, list[Standing]] = defaultdict(list)  # by rung: how many will come there is not known yet

    def arrive(self, rung: int, standing: Standing) -> list[Verdict]:
        self._early[rung].append(standing)
        verdicts: list[Verdict] = []
        while self._early[self._rung]:
            verdicts += self._round.arrive(self._early[self._rung].pop())
            if self._round.is_over:
                self._rung += 1
                self._round = _Round(self._rung, self._round.survivors, self._eta)
        return verdicts


class Race:
    """Settings that compete at one rung, for a place in the ensemble. They are judged once they have all arrived.

    Those that it picks most often go on, up to one in `eta`, and so does the one with the best score. So a setting that
    differs from the others may outlive a better one, and a wave that adds nothing costs little.
    """

    def __init__(self, entrants: int, eta: int) -> None:
        self._missing, self._places = entrants, math.ceil(entrants / eta)
        self.runners: list[Standing] = []  # those with a score, best first

    @property
    def is_complete(self) -> bool:
        return not self._missing

    def arrive(self, rung: int, standing: Standing) -> list[Verdict]:
        self._missing -= 1
        if not standing.scores:
            return [Verdict(standing.setting, rung, goes_on=False)]
        self.runners = best_first([*self.runners, standing])
        return []

    def verdicts(self, picked: Sequence[int]) -> list[Verdict]:
        """`picked` has the first trial of each of the ensemble's picks. Some may not be in the race."""
        settings = {each.setting.trials.start: each.setting for each in self.runners}
        wanted = [first for first, _ in Counter(picked).most_common() if first in settings]
        going_on = {*wanted[: self._places], *list(settings)[:1]}
        return [Verdict(setting, 0, first in going_on) for first, setting in settings.items()]

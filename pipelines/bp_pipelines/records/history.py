"""What a job's events add up to."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from bp.objectives import Scores
from bp_pipelines.config.space import Point
from bp_pipelines.records import events
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.results import Conclusion, Cut, RunResult, Share, Status, SweepResult
from bp_pipelines.storage import Json


class History:
    """Unless a comment says otherwise, its dictionaries are by the trials' numbers."""

    def __init__(self, stored: Iterable[Json] = ()) -> None:
        self.has_begun = False
        self.events: list[events.Event] = []  # for the job's record. They lack the curves, which would fill the memory
        self.data: dict[str, DataSummary] = {}  # by reading
        self.waves: dict[int, list[Point]] = {}  # by their own numbers, as are the cuts
        self.cuts: dict[int, Cut] = {}
        self.started: dict[int, events.TrialStarted] = {}
        self.epochs: dict[int, int] = defaultdict(int)  # that each curve has
        self.paused: dict[int, dict[int, Scores]] = defaultdict(dict)  # and then by rung
        self.results: dict[int, RunResult] = {}  # in the order in which the trials ended
        self.files: dict[int, dict[str, int]] = {}  # the checksums of those that go with each result
        self.completed: set[int] = set()  # by this job
        self.cancelled: set[int] = set()
        self.ensemble: events.EnsembleChosen | None = None
        self.winner: events.WinnerScored | None = None
        self.has_shown_layers = False
        self.conclusion: Conclusion | None = None
        for each in stored:
            self.add(events.from_json(each))

    def add(self, event: events.Event) -> None:
        if not isinstance(event, events.JobStarted | events.EpochsTrained):
            self.events.append(event)
        match event:
            case events.JobStarted():
                self.has_begun = True
            case events.DataDescribed():
                self.data[event.reading] = event.summary
            case events.WaveProposed():
                self.waves[event.wave] = event.points
            case events.TrialStarted():
                self.started[event.trial] = event
            case events.EpochsTrained():
                self.epochs[event.trial] = event.first_epoch + len(event.curve) - 1
            case events.TrialPaused():
                self.paused[event.trial][event.rung] = event.scores
            case events.TrialEnded() | events.TrialCompleted():
                self.results[event.trial], self.files[event.trial] = event.result, event.files
                if isinstance(event, events.TrialCompleted):
                    self.completed.add(event.trial)
            case events.TimeRanOut():
                self.cuts[event.cut.wave] = event.cut
            case events.TrialCancelled():
                self.cancelled.add(event.trial)
            case events.EnsembleChosen():
                self.ensemble = event
            case events.WinnerScored():
                self.winner = event
            case events.LayersShown():
                self.has_shown_layers = True
            case events.JobEnded():
                self.conclusion = event.conclusion

    @property
    def best(self) -> int | None:
        return self.winner.trial if self.winner else None

    @property
    def shares(self) -> list[Share]:
        return self.ensemble.shares if self.ensemble else []

    @property
    def proposed(self) -> int:
        """How many settings a search has had, the cancelled ones too."""
        return sum(map(len, self.waves.values()))

    def scores(self, trial: int, rung: int | None = None) -> Scores:
        """At the rung, or else at its end. So a trial that stopped before a rung competes there with its best."""
        if rung is not None and rung in self.paused[trial]:
            return self.paused[trial][rung]
        return self.results[trial].metrics if trial in self.results else {}

    def result(self, trial: int) -> RunResult:
        """As far as it has come. The winner's has its test scores and the baselines."""
        result = self.results.get(trial) or RunResult(Status.INTERRUPTED, trial=trial, epochs=self.epochs[trial])
        if not self.winner or self.winner.trial != trial:
            return result
        return replace(result, metrics=result.metrics | self.winner.test, baselines=self.winner.baselines)

    def sweep(self, linked: Callable[[RunResult], RunResult] = lambda result: result) -> SweepResult:
        """`linked` adds what the store knows of a trial."""
        trials = {number: linked(self.result(number)) for number in sorted(self.started.keys() - self.cancelled)}
        best = None if self.best is None else trials[self.best]
        model = self.ensemble or best
        return SweepResult(
            **vars(self.conclusion or Conclusion(Status.INTERRUPTED)),
            trials=list(trials.values()),
            best=best,
            ensemble=self.shares,
            metrics=model.metrics if model else {},
            threshold=model.threshold if model else None,
        )

"""What a job's events add up to."""

from dataclasses import dataclass, field, replace

from bp.training import Scores
from bp_pipelines.config.space import Point
from bp_pipelines.records import events
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.results import Conclusion, Cut, RunResult


@dataclass(slots=True)
class TrialHistory:
    started: events.TrialStarted
    epochs: int = 0  # that its curve has
    paused: dict[int, events.TrialPaused] = field(default_factory=dict)  # by rung
    result: RunResult | None = None
    is_cancelled: bool = False
    files: dict[str, int] = field(default_factory=dict)

    def scores(self, rung: int | None = None) -> Scores:
        """At the rung, or else at its end. So a trial that stopped before a rung competes there with its best."""
        if rung is not None and rung in self.paused:
            return self.paused[rung].scores
        return self.result.metrics if self.result else {}


@dataclass
class History:
    has_begun: bool = False
    data: dict[str, DataSummary] = field(default_factory=dict)  # by reading
    waves: dict[int, list[Point]] = field(default_factory=dict)
    trials: dict[int, TrialHistory] = field(default_factory=dict)
    cuts: dict[int, Cut] = field(default_factory=dict)  # by wave
    ensemble: events.EnsembleChosen | None = None
    winner: events.WinnerScored | None = None
    conclusion: Conclusion | None = None

    def add(self, event: events.Event) -> None:
        match event:
            case events.JobStarted():
                self.has_begun = True
            case events.DataDescribed():
                self.data[event.reading] = event.summary
            case events.WaveProposed():
                self.waves[event.wave] = event.points
            case events.TrialStarted():
                self.trials[event.trial] = TrialHistory(event)
            case events.EpochsTrained():
                self.trials[event.trial].epochs = event.first_epoch + len(event.curve) - 1
            case events.TrialPaused():
                self.trials[event.trial].paused[event.rung] = event
            case events.TrialEnded() | events.TrialCompleted():
                self.trials[event.trial].result, self.trials[event.trial].files = event.result, event.files
            case events.TimeRanOut():
                self.cuts[event.cut.wave] = event.cut
            case events.TrialCancelled():
                self.trials[event.trial].is_cancelled = True
            case events.EnsembleChosen():
                self.ensemble = event
            case events.WinnerScored():
                self.winner = event
            case events.JobEnded():
                self.conclusion = event.conclusion

    def winners_result(self) -> RunResult | None:
        """With its test scores and the baselines."""
        result = self.winner and self.trials[self.winner.trial].result
        if not self.winner or not result:
            return None
        return replace(result, metrics=result.metrics | self.winner.test, baselines=self.winner.baselines)

    def results(self) -> dict[int, RunResult]:
        """Of the trials that have ended, in order."""
        return {number: trial.result for number, trial in sorted(self.trials.items()) if trial.result}

"""The description of each run in MLflow: its summary, with what else a reader who never saw the terminal needs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.history import History
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.records.spec import Header
from bp_pipelines.reporting import markdown, summary
from bp_pipelines.reporting.blocks import Block, Command, Marked, emphasised
from bp_pipelines.tracking import links
from bp_pipelines.tracking.receipts import Receipts

_MOST_WARNINGS, _LONGEST_ROLE, _MOST_SUMMARIES = 8, 700, 3
_ALERT = "There are warnings about the data below."  # MLflow shows only the first lines until it is asked for more


def _warnings(read: list[DataSummary]) -> list[Block]:
    return [emphasised("Warning:", warning[:500]) for data in read for warning in data.warnings[:_MOST_WARNINGS]]


def _data(read: list[DataSummary], with_columns: bool = True) -> Iterator[Block]:
    for data in read:
        yield emphasised("Data:", f"{data.sizes}.")
        for role, columns in data.roles if with_columns else ():
            yield f"{role}: {columns[:_LONGEST_ROLE]}..." if len(columns) > _LONGEST_ROLE else f"{role}: {columns}"


class Describer:
    """It tells of the history as that stands now."""

    def __init__(self, header: Header, history: History, receipts: Receipts) -> None:
        self._header, self._history, self._receipts = header, history, receipts

    def _page(self, trial: int | None) -> str | None:
        experiment_id, run_id = self._receipts.experiment_id, self._receipts.run_ids.get(trial)
        return links.to_run(experiment_id, run_id) if experiment_id and run_id else None

    def _how_to_repeat(self, trial: int | None) -> Iterator[Block]:
        if run_id := self._receipts.run_ids.get(trial):
            yield Command("To repeat it exactly, and compare the hashes", f"bp reproduce {run_id}")

    def _opening(self, read: list[DataSummary]) -> Iterator[Block]:
        if _warnings(read):
            yield emphasised(_ALERT)
        if self._header.reproduces and (end := self._history.conclusion):
            outcome = "The hashes are identical" if end.identical else "The hashes differ"
            yield Marked(f"This reproduces run {self._header.reproduces}. {outcome}.", {"The hashes differ": None})

    @cached_property
    def ranks(self) -> dict[int, tuple[int, int]]:
        return self._history.conclusion.ranks() if self._history.conclusion else {}

    def _standing(self, number: int) -> Block:
        said, marks = f"Trial {number} of this sweep.", {"this sweep": self._page(None), "It is the winner.": None}
        if number in self.ranks:
            said += " It ranks {} of {}.".format(*self.ranks[number])
        if self._history.conclusion and (best := self._history.best) is not None:
            said += " It is the winner." if best == number else f" The winner is trial {best}."
            marks[f"trial {best}"] = self._page(best)
        return Marked(said, marks)

    def _beside_baselines(self, result: RunResult) -> RunResult:
        """Any trial that was validated on the winner's rows can be set beside the winner's baselines."""
        winner, had_other_rows = self._history.winner, result.status == Status.PRUNED and result.folds
        if not winner or result.baselines or had_other_rows:
            return result
        shared = {
            model: {name: score for name, score in scores.items() if name in result.metrics}
            for model, scores in winner.baselines.items()
        }
        return replace(result, baselines=shared)

    def of_trial(self, number: int) -> str:
        """A single run is trial 0 of its job."""
        history, is_sweep = self._history, self._header.spec.is_sweep
        started, result = history.started[number], self._beside_baselines(history.result(number))
        read = [history.data[started.reading]] if started.reading in history.data else []
        blocks = [self._standing(number)] if is_sweep else list(self._opening(read))
        if number in history.cancelled:
            blocks.append(emphasised("Cancelled:", "the sweep ran out of time before this trial had ended."))
        elif result.error:
            blocks.append(emphasised(f"It {result.status}:", result.error.removeprefix("diverged ")))
        blocks += [*summary.outcome_of_run(result, started.metric or ""), *_warnings(read)]
        if result.status.has_ended:
            purpose = "To train it alone" if is_sweep else "It was trained with"
            blocks += [Command(purpose, started.command)] if started.command else []
            blocks += self._how_to_repeat(number)
        return markdown.document([*blocks, *_data(read, with_columns=not is_sweep)])

    def of_sweep(self) -> str:
        end, read = self._history.conclusion, list(self._history.data.values())[:_MOST_SUMMARIES]
        link = "See its trials, best first."
        blocks = [Marked(link, {link: links.of_job(self._header.spec, self._receipts)}), *self._opening(read)]
        if end and self._history.best is None:
            why = end.error or "the trials were scored on different rows, so each is ranked only among its like"
            blocks.append(emphasised("There is no winner:", f"{why}."))
        if end:
            blocks += [*summary.outcome_of_sweep(self._history.sweep(), self._page), *self._how_to_repeat(None)]
        if self._header.extends:
            blocks.append("This search was extended. Its params are those of its first budget and its first winner.")
        return markdown.document([*blocks, *_warnings(read), *_data(read)])

"""The description of each run in MLflow: all that the terminal said of it, for a reader who never saw that."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.history import History
from bp_pipelines.records.remarks import remarks
from bp_pipelines.records.results import Conclusion, Place, RunResult, Status, SweepResult, shares_text, varied_text
from bp_pipelines.records.score_table import score_table
from bp_pipelines.records.spec import Spec
from bp_pipelines.tracking import links, markdown
from bp_pipelines.tracking.markdown import text
from bp_pipelines.tracking.receipts import Receipts

_MOST_WARNINGS, _LONGEST_ROLE, _MOST_SUMMARIES = 8, 700, 3


def _warnings(summary: DataSummary) -> Iterator[str]:
    return (f"**Warning:** {text(warning[:500])}" for warning in summary.warnings[:_MOST_WARNINGS])


def _alert(summaries: Iterable[DataSummary]) -> str:
    """MLflow shows only a description's first lines until it is asked for more."""
    return "**There are warnings about the data below.**" * any(summary.warnings for summary in summaries)


def _data(summary: DataSummary) -> Iterator[str]:
    yield f"**Data:** {text(summary.sizes)}."
    cut = [(role, columns[:_LONGEST_ROLE] + "..." * (len(columns) > _LONGEST_ROLE)) for role, columns in summary.roles]
    yield "\n".join(f"- {role}: {text(columns)}" for role, columns in cut)


class Describer:
    """It tells of the history as that stands now."""

    def __init__(self, spec: Spec, history: History, receipts: Receipts) -> None:
        self._spec, self._history, self._receipts = spec, history, receipts

    def _link(self, words: str, trial: int | None) -> str:
        experiment_id, run_id = self._receipts.experiment_id, self._receipts.run_ids.get(trial)
        return f"[{words}]({links.to_run(experiment_id, run_id)})" if experiment_id and run_id else words

    def _commands(self, trial: int | None, command: str | None, purpose: str) -> Iterator[str]:
        if command:
            yield f"{purpose}:\n\n{markdown.command(command)}"
        if run_id := self._receipts.run_ids.get(trial):
            yield f"To repeat it exactly, and compare the hashes:\n\n{markdown.command(f'bp reproduce {run_id}')}"

    def _reproduction(self) -> Iterator[str]:
        if (original := self._spec.original) and (end := self._history.conclusion):
            outcome = "The hashes are identical" if end.identical else "**The hashes differ**"
            yield f"This reproduces run {original.run_id}. {outcome}."

    @cached_property
    def places(self) -> dict[int, tuple[int, int, Place]]:
        """For each trial that is ranked: its rank, among how many, and its setting's place."""
        rankings = self._history.conclusion.rankings if self._history.conclusion else []
        return {
            number: (rank, len(ranking.places), place)
            for ranking in rankings
            for rank, place in enumerate(ranking.places, 1)
            for number in ranking.trials_at(place)
        }

    def _how_it_ended(self, number: int, result: RunResult | None) -> Iterator[str]:
        past = self._history.trials[number]
        if past.is_cancelled:
            yield "**Cancelled:** the sweep ran out of time before this trial had ended."
        elif result and result.status == Status.PRUNED:
            extent = f"fold {len(result.folds)}" if result.folds else f"epoch {result.epochs}"
            metric, eta = past.started.metric or "score", self._spec.sweep.eta
            caution = " Its scores are of fewer rows than a finished trial's, so do not compare them." * bool(
                result.folds
            )
            yield f"**Pruned** after {extent}, where its {metric} was not among the best 1 in {eta}.{caution}"
        elif result and result.error and result.status == Status.DIVERGED:
            yield f"**It diverged** {text(result.error.removeprefix('diverged '))}"
        elif result and result.error:
            yield f"**It failed:** {text(result.error)}"

    def _standing(self, number: int) -> str:
        end, said = self._history.conclusion, f"Trial {number} of {self._link('this sweep', None)}."
        if number in self.places:
            said += " It ranks {} of {}.".format(*self.places[number][:2])
        if end and end.best is not None:
            said += (
                " **It is the winner.**"
                if end.best == number
                else f" The winner is {self._link(f'trial {end.best}', end.best)}."
            )
        return said

    def of_trial(self, number: int) -> str:
        """Or of a single run."""
        past, winner, is_sweep = (
            self._history.trials[number],
            self._history.winners_result(),
            self._spec.kind == "sweep",
        )
        result, summary = past.result, self._history.data.get(past.started.reading or "")
        if result and winner and winner.trial == number:
            result = winner
        elif result and winner and not (result.status == Status.PRUNED and result.folds):  # which had other rows
            same_rows = {
                name: {k: v for k, v in each.items() if k in result.metrics} for name, each in winner.baselines.items()
            }
            result = replace(result, baselines=same_rows)
        parts = [self._standing(number)] if is_sweep else [*self._reproduction(), _alert([summary] if summary else [])]
        parts += self._how_it_ended(number, result)
        if result and result.metrics:
            parts += [
                markdown.table(*score_table(result, None, past.started.metric or "")),
                *map(text, remarks(result)),
            ]
        parts += _warnings(summary) if summary else ()
        if result:
            parts += self._commands(
                number, past.started.command, "To train it alone" if is_sweep else "It was trained with"
            )
        if summary:
            parts += [f"**Data:** {text(summary.sizes)}."] if is_sweep else _data(summary)
        return markdown.document(parts)

    def _outcome(self, end: Conclusion) -> Iterator[str]:
        winner = self._history.winners_result()
        results = [winner if winner and winner.trial == n else each for n, each in self._history.results().items()]
        sweep, statuses = SweepResult.concluded(None, results, end), [each.status for each in results]
        counts = ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
        tally = f"{len(statuses)} trials: {counts}."
        tally += " Its time ran out, and any others were cancelled." * end.ran_out_of_time
        if not sweep.best:
            why = end.error or "the trials were scored on different rows, so each is ranked only among its like"
            yield from (f"**There is no winner:** {text(why)}.", tally)
            return
        metric = end.rankings[0].metric
        link = self._link(f"trial {end.best}", end.best)
        yield f"The winner by {metric} is {link}: {text(varied_text(sweep.best.varied))}"
        yield tally
        if sweep.own_metrics:
            yield f"The sweep's model is an ensemble of trials {shares_text(end.ensemble)}."
        yield markdown.table(*score_table(sweep.best, sweep.own_metrics, metric))
        yield from map(text, remarks(sweep))

    def of_sweep(self) -> str:
        end, page = self._history.conclusion, links.of_job(self._spec, self._receipts)
        summaries = list(self._history.data.values())[:_MOST_SUMMARIES]
        parts = [" ".join([f"[See its trials, best first.]({page})" if page else "", _alert(summaries)]).strip()]
        parts += [*self._reproduction(), *(self._outcome(end) if end else ())]
        if self._spec.earlier.trials:
            parts.append("This search was extended. Its params are those of its first budget and its first winner.")
        parts += [warning for summary in summaries for warning in _warnings(summary)]
        parts += self._commands(None, end.command, "To train the winner alone") if end else ()
        return markdown.document([*parts, *(part for summary in summaries for part in _data(summary))])

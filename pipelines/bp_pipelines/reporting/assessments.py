"""What `evaluate` and `explain` return, and how that is shown."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd

from bp.objectives import Scores
from bp_pipelines.assessment.importance import Importances
from bp_pipelines.assessment.paired import Difference
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.reporting.blocks import Block, Grid, Readable
from bp_pipelines.reporting.illustrations import importance_files
from bp_pipelines.storage import Json

_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_AT_A_THRESHOLD = ("precision", "recall", "f1", "balanced_accuracy")
_MOST_COLUMNS = 40


@dataclass(frozen=True, kw_only=True)
class Against(Difference):
    """Another model on the same rows. The difference is the evaluated model's `score` less this one's."""

    run_id: str
    metrics: Scores
    score: str  # loss, which here is log-loss, or rmse

    def verdict(self) -> str:
        name, score = f"run {self.run_id[:8]}", {"rmse": "RMSE", "pinball": "pinball loss"}.get(self.score, self.score)
        interval = "" if self.low is None else f" (95% interval: {self.low:+.3g} to {self.high:+.3g})"
        facts = f"its {score} differs by {self.difference:+.3g}{interval}."
        if not self.is_clear:
            return f"These rows cannot tell this model from that of {name}: {facts}"
        return f"This model is {'better' if self.difference < 0 else 'worse'} than that of {name}: {facts}"


@dataclass(frozen=True, repr=False)
class Evaluation(Readable):
    run_id: str
    data: str
    rows: int  # that were scored
    learnt_rows: int  # of the file's rows. They are left out, unless they are all of them
    metrics: Scores
    baselines: dict[str, Scores]
    notes: list[str]
    outcomes: Outcomes = field(compare=False)
    against: Against | None = None

    @property
    def positive(self) -> str | None:
        number = self.outcomes.decision.positive
        return None if number is None else self.outcomes.target.labels[number]

    @property
    def threshold(self) -> float | None:
        return self.outcomes.decision.threshold

    def thresholds(self) -> list[Scores]:
        """For two classes, what other thresholds would have given on these rows."""
        if "recall" not in self.metrics or (positive := self.outcomes.decision.positive) is None:
            return []
        found, rows = self.outcomes.thresholds(positive), []
        for threshold in sorted({*_THRESHOLDS, self.threshold or 0.5}):
            if taken := np.count_nonzero(found.values >= threshold):
                called = (found.hits + found.false_alarms) / (found.hits[-1] + found.false_alarms[-1])
                scores = {name: float(getattr(found, name)[taken - 1]) for name in _AT_A_THRESHOLD}
                rows.append({"threshold": threshold, "predicted_share": float(called[taken - 1])} | scores)
        return rows

    def to_json(self) -> Json:
        names = ("run_id", "data", "rows", "learnt_rows", "metrics", "baselines", "positive", "threshold", "notes")
        against = {"against": asdict(self.against)} if self.against else {}
        return {name: getattr(self, name) for name in names} | {"thresholds": self.thresholds()} | against

    def to_frame(self) -> pd.DataFrame:
        """A row for each score, and a column for the model, for any that it is set against, and for each baseline."""
        return pd.DataFrame({"model": self.metrics} | self._others).reindex(list(self.metrics))

    @property
    def _others(self) -> dict[str, Scores]:
        if not self.against:
            return self.baselines
        hidden = () if self.against.score == "loss" else ("loss",)  # which may be of another kind or scale
        return {"other": {name: v for name, v in self.against.metrics.items() if name not in hidden}} | self.baselines

    def files(self) -> dict[str, bytes]:
        from bp_pipelines.reporting import model_pictures

        return model_pictures.of_outcomes(self.outcomes, self.data[:40])

    def blocks(self) -> Iterator[Block]:
        weighted = "" if self.outcomes.weights is None else ", by their weights"
        has_a_positive = self.positive is not None and "recall" in self.metrics
        about = f"; precision, recall and F1 are of {self.positive}" if has_a_positive else ""
        yield from (f"{self.rows:,} rows of {self.data}{weighted}{about}", "")
        models = {"model": self.metrics} | {f"{name} model": each for name, each in self._others.items()}
        yield Grid(["", *models], [[name, *(each.get(name) for each in models.values())] for name in self.metrics])
        if thresholds := self.thresholds():
            yield "\nWith other values of model.threshold:"
            yield Grid(list(thresholds[0]), [[f"{value:.3g}" for value in each.values()] for each in thresholds])
        yield from ("", *self.notes) if self.notes else ()


@dataclass(frozen=True, repr=False)
class Explanation(Readable, Importances):
    run_id: str
    data: str
    notes: list[str]

    def to_json(self) -> Json:
        return asdict(self)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns).set_index("name")

    def files(self) -> dict[str, bytes]:
        return importance_files(self, self.data[:40])

    def blocks(self) -> Iterator[Block]:
        yield f"On {self.rows:,} rows ({self.data}), the {self.score} is {self.unshuffled:.4g}."
        yield "It rises by this much when a column is shuffled among the rows:\n"
        longest = max(self.columns[0].importance, 1e-300)
        rows = []
        for each in self.columns[:_MOST_COLUMNS]:
            bar = "#" * round(24 * max(0, each.importance) / longest)
            rows.append([each.name, f"{each.importance:.3g}", f"{each.spread:.2g}", bar])
        yield Grid(["column", "importance", "spread", ""], rows)
        if len(self.columns) > _MOST_COLUMNS:
            yield f"and {len(self.columns) - _MOST_COLUMNS:,} more, which --json lists"
        yield from ("", *self.notes) if self.notes else ()

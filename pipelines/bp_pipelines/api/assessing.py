"""`bp evaluate` and `bp explain`: a stored model, on labelled rows."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from safetensors.numpy import load

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.api.own_rows import own_data
from bp_pipelines.assessment import baselines, importance, paired, remarks, scoring
from bp_pipelines.assessment.baselines import Baselines
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.config.schema import Data
from bp_pipelines.data import amounts, learnt
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.source import Part
from bp_pipelines.data.split import PARTS, Split
from bp_pipelines.data.tables.frames import Origin, is_the_file
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.meaning import loosely
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.kept import Kept
from bp_pipelines.reporting.assessments import Against, Evaluation, Explanation
from bp_pipelines.serial import from_json


def _interval_scores(model: Predictor, rows: Part, outcomes: Outcomes, level: float) -> dict[str, float]:
    lower, upper = model.interval(rows.x, outcomes.predicted, level)
    is_inside = (lower <= outcomes.actual) & (outcomes.actual <= upper)
    return {
        "coverage": exact.mean(is_inside, outcomes.weights),
        "interval_width": exact.mean(upper - lower, outcomes.weights),
    }


class Assessor:
    def __init__(self, model: Predictor, run: Kept, run_id: str) -> None:
        """`run` is the model's own, or for an ensemble its sweep's winner."""
        self._model, self._run, self._stored, self._run_id = model, run, run.stored, run_id
        self._encoder = from_json(Encoder, run.stored.document("encoder.json"))
        self._reading = run.stored.document("data.json")["reading"]

    def evaluate(self, origin: Origin, config: Data, interval: float | None) -> Evaluation:
        return self._evaluation(origin.name, *self._read(origin, config), interval)

    def evaluate_against(self, other: "Assessor", origin: Origin, config: Data, interval: float | None) -> Evaluation:
        """Both models are scored on the rows that neither has learnt, with this one's row weights."""
        targets = [(loosely(each._model.target.name), bool(each._model.target.labels)) for each in (self, other)]
        if targets[0] != targets[1]:
            raise InputError("the two models must predict the same column, and both as classes or both as numbers")
        (rows, is_learnt, notes), (their_rows, they_learnt, _) = (e._read_all(origin, config) for e in (self, other))
        numbers = [np.arange(len(each.y)) if each.numbers is None else each.numbers for each in (rows, their_rows)]
        _, own, theirs = np.intersect1d(numbers[0], numbers[1], return_indices=True)
        if not (is_new := ~is_learnt[own] & ~they_learnt[theirs]).any():
            raise InputError(f"one of the two models has learnt each row of {origin.name}: compare them on new rows")
        if learnt_rows := int(np.count_nonzero(~is_new)):
            notes.append(f"One model or both have learnt {learnt_rows:,} of the {len(own):,} rows, which are left out.")
        rows = rows.take(own[is_new])
        found = self._evaluation(origin.name, rows, learnt_rows, notes, interval)
        outcomes = scoring.of_model(other._model, replace(their_rows.take(theirs[is_new]), weights=rows.weights))
        (score, first), (_, second) = (
            found.outcomes.common_score(outcomes.objective),
            outcomes.common_score(found.outcomes.objective),
        )
        against = Against(
            **vars(paired.of_rows(first, second)), run_id=other._run_id, metrics=outcomes.scores(), score=score
        )
        return replace(found, against=against, notes=[against.verdict(), *found.notes])

    def _evaluation(
        self, name: str, rows: Part, learnt_rows: int, notes: list[str], interval: float | None
    ) -> Evaluation:
        model, run = self._model, self._stored.run.result
        outcomes = scoring.of_model(model, rows)
        scores = outcomes.scores() | ({} if interval is None else _interval_scores(model, rows, outcomes, interval))
        theirs = {kind: each.scores() for kind, each in self._baselines_on(rows, notes).items()}
        if not remarks.has_baselines_loss(run, scores):
            theirs = {model: {k: v for k, v in each.items() if k != "loss"} for model, each in theirs.items()}
        if model.target.labels and "auc" not in scores:
            notes.append("note: all these rows are of one class, so some scores and pictures are left out")
        if "loss" not in scores:
            notes.append("note: the loss is left out, since a target has no logarithm")
        notes += remarks.baseline_that_wins(scores, theirs, run)
        notes += remarks.about_the_threshold(scores, model.decision.threshold, run)
        return Evaluation(self._run_id, name, len(rows.y), learnt_rows, scores, theirs, notes, outcomes)

    def explain(self, origin: Origin | None, config: Data) -> Explanation:
        if origin is None:
            try:
                data = self._own_data
            except InputError as error:
                raise InputError(f"{error}. Or name a labelled file") from None
            part = "train" if data.scored == "folds" else data.scored
            rows, name = data.whole(part), f"the {part} rows of {data.name}"
            is_test_file = part == "test" and not data.holds_out_test_rows
            were_learnt = part == "train" or (self._stored.run.result.refitted and not is_test_file)
            notes = ["The model learnt from these rows, so a column that it overfitted will seem to matter."]
            notes = notes if were_learnt else []
        else:
            (rows, _, notes), name = self._read(origin, config), origin.name
        found = importance.measure(self._model, rows)
        return Explanation(**vars(found), run_id=self._run_id, data=name, notes=notes)

    def _read_all(self, origin: Origin, config: Data) -> tuple[Part, HostArray, list[str]]:
        """The rows, whether the model has learnt each, and what a person should hear."""
        trained = self._stored.run.config.data
        config = config.model_copy(update={"rename_labels": (*trained.rename_labels, *config.rename_labels)})
        inherited = Inherited.of(Encoder(self._model.inputs, self._model.target), self._reading)
        rows, notices = inherited.read_labelled(origin, config), self._model.new_notices()
        if not self._model.target.labels:
            amounts.check_suits(self._model.objective, rows, self._model.inputs.exposure)
        notices.look_at(rows.x)
        notes = [f"note: {note}" for note in (*rows.notes, *notices.lines())]
        return rows, self._were_learnt(rows, origin), notes

    def _read(self, origin: Origin, config: Data) -> tuple[Part, int, list[str]]:
        """The rows that the model has not learnt, if there are any; how many it has; and what a person should hear."""
        rows, is_learnt, notes = self._read_all(origin, config)
        if (count := int(is_learnt.sum())) == len(is_learnt):
            notes.append(f"The model has learnt every row of {origin.name}, so it will do worse on new rows than here.")
        elif count:
            notes.append(f"The model has learnt {count:,} of the {len(is_learnt):,} rows, which are left out.")
            rows = rows.take(np.flatnonzero(~is_learnt))
        return rows, count, notes

    def _were_learnt(self, rows: Part, origin: Origin) -> HostArray:
        """Rows that chance might make equal are known only in the training file itself, by their places."""
        record, found = self._stored.run, np.zeros(len(rows.y), bool)
        if set(self._encoder.inputs.names) <= set(self._model.inputs.names) and (hashes := self._learnt_rows()):
            found = hashes.among(self._encoder, rows)
        path, split = str(record.config.data.path), self._stored.document("data.json")["split"]
        if split and is_the_file(origin, path, record.inputs.get(path)):
            is_training = Split.from_json(split).membership != PARTS.index("test")
            found |= (is_training | bool(record.result.refitted)) if len(is_training) == len(found) else False
        return found

    def _learnt_rows(self) -> LearntRows | None:
        """If the run did not store them, they are found in its training file, if that is still there."""
        if learnt.FILE_NAME not in self._stored.run.lacks:
            return LearntRows.from_tensor(load(self._stored.read(learnt.FILE_NAME))[learnt.TENSOR])
        with suppress(InputError):
            return self._own_data.learnt
        return None

    @cached_property
    def _own_data(self) -> Prepared:
        return own_data(self._run)

    def _baselines_on(self, rows: Part, notes: list[str]) -> dict[str, Outcomes]:
        """Only a winner stores them. For any other trial they are fitted again."""
        fitted, model = None, self._stored.run.config.model
        with suppress(InputError):
            fitted = Baselines.beside(self._encoder, model).loaded(self._stored.read(baselines.FILE_NAME))
        try:
            if not fitted:
                data = self._own_data
                data = data.for_a_refit(keeps_encoder=False) if self._stored.run.result.refitted else data
                fitted = baselines.fit(data, model, self._model.decision)
        except InputError as error:
            notes.append(f"note: there are no baselines, since they need the training rows ({error})")
            return {}
        with np.errstate(all="ignore"):
            return fitted.outcomes(fitted.last_z(rows), rows, self._model.decision)

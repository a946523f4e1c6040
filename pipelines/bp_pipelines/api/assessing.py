"""`bp evaluate` and `bp explain`: a stored model, on labelled rows."""

from contextlib import suppress
from functools import cached_property

import numpy as np
from safetensors.numpy import load

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.assessment import baselines, importance, remarks, scoring
from bp_pipelines.assessment.baselines import Baselines
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.config.schema import Data
from bp_pipelines.data import learnt
from bp_pipelines.data.decisions import Decisions
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.source import Part
from bp_pipelines.data.split import PARTS, Split
from bp_pipelines.data.tables.frames import Origin, is_the_file
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.plan.inputs import adopt_decisions, check_unchanged
from bp_pipelines.records.stored import Stored
from bp_pipelines.reporting.assessments import Evaluation, Explanation
from bp_pipelines.serial import from_json


def _interval_scores(model: Predictor, rows: Part, outcomes: Outcomes, level: float) -> dict[str, float]:
    lower, upper = model.interval(rows.x, outcomes.answers, level)
    is_inside = (lower <= outcomes.actual) & (outcomes.actual <= upper)
    return {
        "coverage": exact.mean(is_inside, outcomes.weights),
        "interval_width": exact.mean(upper - lower, outcomes.weights),
    }


class Assessor:
    def __init__(self, model: Predictor, run: Stored, run_id: str) -> None:
        """`run` is the model's own, or for an ensemble its sweep's winner."""
        self._model, self._stored, self._run_id = model, run, run_id
        self._encoder = from_json(Encoder, run.document("encoder.json"))
        self._reading = run.document("data.json")["reading"]

    def evaluate(self, origin: Origin, config: Data, interval: float | None) -> Evaluation:
        model, run = self._model, self._stored.run.result
        rows, learnt_rows, notes = self._read(origin, config)
        outcomes = scoring.of_model(model, rows)
        scores = outcomes.scores() | ({} if interval is None else _interval_scores(model, rows, outcomes, interval))
        theirs = {name: each.scores() for name, each in self._baselines_on(rows, notes).items()}
        if not remarks.has_baselines_loss(run, scores):
            theirs = {model: {k: v for k, v in each.items() if k != "loss"} for model, each in theirs.items()}
        if model.target.labels and "auc" not in scores:
            notes.append("note: all these rows are of one class, so some scores and pictures are left out")
        if "loss" not in scores:
            notes.append("note: the loss is left out, since a target has no logarithm")
        notes += remarks.baseline_that_wins(scores, theirs, run)
        notes += remarks.about_the_threshold(scores, model.decision.threshold, run)
        return Evaluation(self._run_id, origin.name, len(rows.y), learnt_rows, scores, theirs, notes, outcomes)

    def explain(self, origin: Origin | None, config: Data) -> Explanation:
        if origin is None:
            data = self._own_data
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

    def _read(self, origin: Origin, config: Data) -> tuple[Part, int, list[str]]:
        """The rows that the model has not learnt, if there are any; how many it has; and what a person should hear."""
        trained = self._stored.run.config.data
        config = config.model_copy(update={"rename_labels": (*trained.rename_labels, *config.rename_labels)})
        inherited = Inherited.of(Encoder(self._model.inputs, self._model.target), self._reading)
        rows, notices = inherited.read_labelled(origin, config), self._model.new_notices()
        notices.look_at(rows.x)
        notes = [f"note: {note}" for note in (*rows.notes, *notices.lines())]
        is_learnt = self._were_learnt(rows, origin)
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
        record, decisions = self._stored.run, Decisions()
        check_unchanged(record.inputs, "put it back, or name a labelled file")
        adopt_decisions(decisions, record.config.data, self._stored)
        loader = Loader(record.defaults, decisions, Inherited.of(self._encoder, self._reading))
        return loader.prepare(record.config.data, record.config.train.dtype)

    def _baselines_on(self, rows: Part, notes: list[str]) -> dict[str, Outcomes]:
        """Only a winner stores them. For any other trial they are fitted again."""
        fitted = None
        with suppress(InputError):
            fitted = Baselines.load(self._encoder, self._stored.read(baselines.FILE_NAME))
        try:
            if not fitted:
                data = self._own_data
                data = data.for_a_refit(keeps_encoder=False) if self._stored.run.result.refitted else data
                fitted = baselines.fit(data, self._model.decision)
        except InputError as error:
            notes.append(f"note: there are no baselines, since they need the training rows ({error})")
            return {}
        with np.errstate(all="ignore"):
            return fitted.outcomes(fitted.last_z(rows), rows, self._model.decision)

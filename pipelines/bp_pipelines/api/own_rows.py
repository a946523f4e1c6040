"""The rows that a stored trial was trained and scored on, and its scores on them after the fact."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from safetensors.numpy import load

from bp_pipelines.assessment import row_errors, scoring
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.assessment.settings import Repeat, neutral_metric
from bp_pipelines.data.decisions import Decisions, key_of
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.plan.inputs import adopt_decisions, check_unchanged
from bp_pipelines.jobs.plan.planner import with_moved_paths
from bp_pipelines.records.kept import Kept, Measures
from bp_pipelines.records.results import Status
from bp_pipelines.records.stored import FOLDS_ENCODER, HELD_OUT, VALIDATION
from bp_pipelines.serial import from_json
from bp_pipelines.storage import moved


def own_data(trial: Kept) -> Prepared:
    stored, record, decisions = trial.stored, trial.stored.run, Decisions()
    inherited = Inherited.of(
        from_json(Encoder, stored.document("encoder.json")), stored.document("data.json")["reading"]
    )
    with trial.data_files() as places:
        check_unchanged({moved(path, places): digest for path, digest in record.inputs.items()})
        adopt_decisions(decisions, config := with_moved_paths(record.config.data, places), stored)
        return Loader(record.defaults, decisions, inherited).prepare(config, record.config.train.dtype)


class _Rescorer:
    """It holds the latest data, which the next trial will most likely share."""

    def __init__(self, metric: str, with_test: bool) -> None:
        self._metric, self._with_test, self._held = metric, with_test, dict[str, Prepared]()

    def _data(self, trial: Kept, model: Predictor) -> Prepared:
        record = trial.stored.run
        if (key := repr([key_of("split", record.config.data), record.inputs, model.inputs.names])) not in self._held:
            self._held.clear()
            self._held[key] = own_data(trial)
        return self._held[key]

    def _outcomes(self, trial: Kept, model: Predictor, data: Prepared) -> dict[str, Outcomes]:
        """Only some of a sweep's trials are refitted, so all of those are tested as they were before."""
        stored, record, found = trial.stored, trial.stored.run, {}
        encoder = from_json(Encoder, stored.document(FOLDS_ENCODER)) if record.result.refitted else None
        objective = replace(model.objective, target=encoder.target) if encoder else model.objective
        if record.result.status == Status.FINISHED and data.count(data.validated):
            with suppress(InputError):  # an early release did not store them
                z, rows = load(stored.read(VALIDATION))["z"].astype(np.float64), data.truth(data.validated)
                outcomes = scoring.of_z(objective, z, rows, model.decision)
                found[data.validated] = outcomes.with_threshold(record.config.model.threshold, data.split.halves)
        if not self._with_test or not data.count("test"):
            return found
        if encoder and (trial.label.kind == "trial" or data.holds_out_test_rows):
            answers = load(stored.read(HELD_OUT))["test_before_refit" if trial.label.kind == "trial" else "test"]
            return found | {"test": scoring.of_answers(objective, answers, data.truth("test"), model.decision)}
        return found | {"test": scoring.of_model(model, data.whole("test"))}

    def measure(self, repeat: Repeat) -> Measures:
        model = Predictor.load(repeat.kept.stored.document, repeat.kept.stored.read)
        outcomes = self._outcomes(repeat.kept, model, data := self._data(repeat.kept, model))
        metrics = dict.fromkeys(filter(None, (self._metric, neutral_metric(repeat.result))))
        errors = {
            f"{'test' if part == 'test' else 'valid'}_{score}": found
            for part, each in outcomes.items()
            for score in (metric.partition("_")[2] for metric in metrics)
            if (found := row_errors.of(each, score, row_errors.blocks_of(data, part)))
        }
        return Measures(outcomes["test"].scores("test_") if "test" in outcomes else {}, errors)


def measure(
    repeats: Iterable[Repeat], metric: str, with_test: bool, complain: Callable[[InputError], None]
) -> dict[str, Measures]:
    """By run id. A job's trials are left out, after one complaint, if its data cannot be read."""
    found, rescorer, unreadable = {}, _Rescorer(metric, with_test), set()
    for each in sorted(repeats, key=lambda each: (each.job, each.seeds[0])):
        if kept := each.kept.measures():
            found[each.run_id] = kept
        elif each.result.status.has_weights and each.job not in unreadable:
            try:
                found[each.run_id] = rescorer.measure(each)
            except InputError as error:
                complain(error)
                unreadable.add(each.job)
    return found

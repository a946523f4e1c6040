"""`bp report` and the making of a bundle, which both go through all of a job's trials."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from bp.network import Network
from bp_pipelines.api import own_rows
from bp_pipelines.api.arguments import Named, Overrides, in_its_store
from bp_pipelines.api.finding import find
from bp_pipelines.assessment import settings as sorting
from bp_pipelines.assessment import study
from bp_pipelines.assessment.settings import Repeat
from bp_pipelines.config.composition import settings_only
from bp_pipelines.errors import InputError
from bp_pipelines.exporting import bundling
from bp_pipelines.jobs.plan.inputs import check_unchanged
from bp_pipelines.records.kept import Kept
from bp_pipelines.records.results import RunResult
from bp_pipelines.reporting.report import Report
from bp_pipelines.storage import moved

_WHAT_A_MODEL_HOLDS = (
    "note: its encoder has each column's quantiles, which in a small table are most of the values, "
    "and each level that occurs twice or more"
)


def _usual_metric(result: RunResult) -> str:
    if "valid_loss" not in result.metrics:
        return "train_loss" if result.metrics else "valid_loss"
    return "valid_accuracy" if result.params["model.loss"] == "perceptron" else "valid_loss"


def _repeats(job: Kept) -> Iterator[Repeat]:
    record = job.record()
    rankings = record.history.conclusion.rankings if record.history.conclusion else []
    for trial, result in job.results():
        if result.parameters is None and result.status.has_weights:
            network = Network.from_json(trial.stored.document("model.json")["members"][0]["network"])
            result = replace(result, parameters=network.size)
        metric = rankings[0].metric if rankings else _usual_metric(result)
        yield Repeat(trial, result, job.label.run_id, metric, record.outline.inputs)


def _refuse(error: InputError) -> None:
    raise InputError(f"the test rows cannot be scored: {error}")


def report(runs: Named | Sequence[Named] = "last", *overrides: Overrides, test: bool = False) -> Report:
    """`bp report`, of one run or sweep or of a list. With `test`, every setting is scored on the test rows."""
    listed = runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
    named = [in_its_store(each, overrides) for each in listed]
    jobs = {name: find(name, settings_only(texts, ["tracking"])) for name, texts in named}
    by_id: dict[str, Repeat] = {}
    for job in jobs.values():  # a trial that is also named by itself stays its sweep's
        by_id |= {each.run_id: each for each in _repeats(job) if job.is_sweep or each.run_id not in by_id}
    if not (repeats := list(by_id.values())):
        raise InputError("there is no trial to report on")
    settings, metric = sorting.sort_into_settings(repeats), sorting.common_metric(repeats)
    groups, keys, notes = sorting.ranked(settings, metric), sorting.varied_keys(settings), []
    if doubles := len(repeats) - sum(len(each.repeats) for each in settings):
        notes.append(f"Trials with the same setting and seeds as an earlier one are left out. There were {doubles:,}.")
    pairs = [(each, group[0]) for group in groups for each in group if each.is_ranked(metric)]
    by_rows = [each for pair in pairs if study.needs_rows(*pair) and metric != "train_loss" for each in pair]
    wanted = {each.run_id: each for setting in (settings if test else by_rows) for each in setting.repeats}

    def remark(error: InputError) -> None:
        notes.append(f"With one repeat, an interval needs the validation rows, and {error}")

    measures = own_rows.measure(wanted.values(), metric, test, _refuse if test else remark)
    if test and not any(each.test for each in measures.values()):
        raise InputError("there are no test scores, since no trial has both weights and test rows")
    comparer, autos = study.Comparer(metric, measures, test), sorting.changed_autos(settings, keys)
    in_order = [(number, group[0], each) for number, group in enumerate(groups, 1) for each in group]
    settings = [each for _, _, each in in_order]
    values = {key: sorting.shown_values(settings, key) for key in keys}
    found = [
        comparer.finding(each, best, number, {key: values[key][place] for key in keys}, list(autos))
        for place, (number, best, each) in enumerate(in_order)
    ]
    return Report(metric, found, autos, test, notes, jobs, settings)


def write_bundle(job: Kept, output: Path, with_data: bool) -> list[str]:
    """Returns what a person should hear. Its trials are scored first, so that a report from it needs no rows."""
    notes, repeats = [], list(_repeats(job))

    def remark(error: InputError) -> None:
        notes.append(f"note: a report from this bundle cannot give test scores or intervals from rows, since {error}")

    with job.data_files() if with_data else nullcontext(None) as places:
        if places is not None:
            check_unchanged({moved(path, places): digest for path, digest in job.record().outline.inputs.items()})
        measures = own_rows.measure(repeats, repeats[0].metric if repeats else "", True, remark)
        bundling.write(job, measures, places, output)
    if not job.has_a_model:
        notes.append("note: it holds no model, since this has no single winner. For one, export a trial")
    if not with_data and job.record().outline.inputs:
        notes.append(_WHAT_A_MODEL_HOLDS)
    return notes

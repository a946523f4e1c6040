"""Making a finished search a job again, from what MLflow holds, so that it can go on to more trials."""

from bp_pipelines.config.schema import Config, Sweep
from bp_pipelines.data.decisions import key_of
from bp_pipelines.errors import InputError
from bp_pipelines.jobs.inputs import check_unchanged
from bp_pipelines.jobs.reproduction import adopt
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.spec import Earlier, Outline, Spec, provenance
from bp_pipelines.records.stored import SweepRecord
from bp_pipelines.storage import Json, checksums
from bp_pipelines.tracking.catalog import Catalog, Run, is_sweep, own_tags, scored_rows


def _spec(stored: SweepRecord, changes: Sweep) -> Spec:
    places = [place for ranking in stored.conclusion.rankings for place in ranking.places]
    earlier = Earlier(
        waves=len([points for points in stored.waves if points]),
        trials=sum(map(len, stored.waves)) * stored.spec.sweep.repeats,
        best=stored.conclusion.best,
        cancelled=[number for cut in stored.cuts for number in cut.cancelled],
        best_varied=next((each.varied for each in stored.trials if each.trial == stored.conclusion.best), {}),
        pruned_at={place.trial: place.rung or 0 for place in places if place.pruned},
        points=[points for points in stored.waves if points],
        cuts=stored.cuts,
    )
    spec = stored.spec.with_budget(
        Sweep(trials=changes.trials if changes.trials != "auto" else stored.spec.sweep.trials, minutes=changes.minutes)
    )
    lag = spec.lag.model_copy(update={"to_first_rung": False})  # MLflow does not hold the scores at the rungs
    return spec.model_copy(update={"earlier": earlier, "lag": lag, "original": None, "provenance": provenance()})


def _retell(job: Job, catalog: Catalog, stored: SweepRecord, runs: dict[int, Run]) -> None:
    """Writes the events of the earlier trials. The sender leaves them out, since MLflow has them."""
    for wave, points in enumerate(filter(None, stored.waves)):
        job.log(events.WaveProposed(wave, points))
    for cut in stored.cuts:
        job.log(events.TimeRanOut(cut))
    for result, config in zip(stored.trials, stored.configs, strict=True):
        number, folder = result.trial, job.folder.trial_files(result.trial)
        catalog.download_all(runs[number], folder)
        title, command = str(runs[number].info.run_name), runs[number].data.tags.get("bp.command")
        facts: Json = {"reading": key_of("reading", config.data), "scored_rows": scored_rows(runs[number])}
        job.log(events.TrialStarted(number, config, title, {}, command=command, **facts))
        if curve := catalog.curve(runs[number]):
            job.log(events.EpochsTrained(number, 1, curve))
        job.log(events.TrialEnded(number, result, checksums(folder)))


def reopen(catalog: Catalog, run: Run, config: Config) -> Job | None:
    """`config.sweep` has the new budget. None if the search already has that many trials."""
    run_id = run.info.run_id
    if not is_sweep(run):
        raise InputError(f"{run_id} is not a sweep, so it cannot be extended")
    stored = catalog.stored_sweep(run)
    spec = _spec(stored, config.sweep)
    if int(spec.sweep.trials) * spec.sweep.repeats <= len(stored.trials):
        return None
    check_unchanged(stored.inputs)
    runs = catalog.trials(run, with_deleted=True)
    for result in (result for result in stored.trials if result.trial not in runs):
        raise InputError(f"MLflow no longer has trial {result.trial} of {run_id}, so it cannot be extended")
    # Its name says how many trials it has, unless it was given another.
    name, tags = str(run.info.run_name), own_tags(run)
    data_name, _, budget = name.rpartition(": ")
    is_given = budget != f"{spec.sweep.method} of {int(stored.spec.sweep.trials) * spec.sweep.repeats}"
    labels = {"run_name": config.tracking.run_name or (name if is_given else None), "tags": tags | config.tracking.tags}
    config = config.model_copy(update={"tracking": config.tracking.model_copy(update=labels)})
    # Under its old name, by which the sender finds its runs.
    job = Job.create(spec, config, name=run.data.tags["bp.job"])
    try:
        trained = sorted(zip(stored.trials, stored.configs, strict=True), key=lambda pair: pair[0].status.has_weights)
        adopt(job.folder, catalog, [(each, runs[result.trial]) for result, each in trained], spec.moved)
        trials, starts = int(spec.sweep.trials) * spec.sweep.repeats, checksums(job.folder.starting_weights)
        job.begin(Outline(data_name=data_name, trials=trials, inputs=stored.inputs, starting_weights=starts))
        _retell(job, catalog, stored, runs)
    except BaseException:
        job.remove()
        job.close()
        raise
    return job

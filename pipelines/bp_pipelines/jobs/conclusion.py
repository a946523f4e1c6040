"""The end of a job: test scores and pictures for its winner, and the last word in the journal."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from bp import prediction
from bp.arrays import HostArray
from bp.training import Scores
from bp_pipelines.data.baselines import baselines, held_out_scores
from bp_pipelines.jobs import recording
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.results import RunResult, SweepResult, best_scores
from bp_pipelines.jobs.runner import Runner
from bp_pipelines.storage import Json, write_atomically, write_json
from bp_pipelines.tracking.receipts import Receipts


def _test_scores(trial: Trial, weights: HostArray) -> Scores:
    rows, network = trial.data.rows("test"), trial.plan.network
    if not len(rows):
        return {}
    with threadpool_limits(1, "blas"):
        z = prediction.last_z(network, weights, rows.x)
    return {f"test_{name}": value for name, value in held_out_scores(network, z, rows.y, trial.data).items()}


def _crown(job: Job, number: int, trial: Trial, result: RunResult) -> Json:
    from bp_pipelines import pictures

    scores = _test_scores(trial, recording.kept_weights(job, number, trial))
    curve = job.curves({number})[number]
    write_atomically(job.folder / "winner" / "convergence.png", pictures.convergence(curve, result.best_epoch))
    found = baselines(trial.data)
    write_json(job.folder / "winner" / "baselines.json", found)
    tags = {} if number == job.root else {"bp.winner": "true"}
    job.log(number, metrics=scores, files="winner", model=f"trials/{number}", tags=tags)
    return {"test": scores, "baselines": found}


def conclude(runner: Runner, metric: str, rankings: list[list[int]]) -> None:
    job = runner.job
    results = [record.result for _, record in sorted(job.records.items()) if record.result]
    best = rankings[0][0] if len(rankings) == 1 else None
    crown = {"test": {}, "baselines": {}} if best is None else _crown(job, best, runner.trial(best), results[best])
    conclusion = {"best": best, "metric": metric, "rankings": rankings} | crown
    if job.root is not None:
        status = results[0].status
        job.log(job.root, conclusion=conclusion, status=recording.MLFLOW_STATUS[status], tags={"bp.status": status})
        return
    status = "finished" if rankings else "failed"
    tags, params, scores = {"bp.status": status}, {}, {}
    if best is not None:
        tags["bp.best_trial"] = str(best)
        params = {key: recording.as_text(value) for key, value in results[best].params.items()}
        scores = best_scores(results[best].metrics) | crown["test"]
    stored = {"spec": job.spec.model_dump(mode="json"), "points": runner.points, "conclusion": conclusion}
    write_json(job.folder / "sweep" / "sweep.json", stored | {"trials": [result.to_json() for result in results]})
    ending = {"status": recording.MLFLOW_STATUS[status], "tags": tags, "params": params, "metrics": scores}
    job.log(None, conclusion=conclusion, files="sweep", model_of=best, **ending)


def outcome(job: Job, receipts: Receipts, error: str | None) -> RunResult | SweepResult:
    """What the job has come to so far. `error` is why MLflow does not hold all of it."""
    conclusion = job.conclusion or {"best": None, "metric": "", "rankings": []}
    trials = []
    for number, record in sorted(job.records.items()):
        result = record.result or RunResult("interrupted", trial=number, epochs=record.epochs)
        if number == conclusion["best"]:
            result = replace(result, metrics=result.metrics | conclusion["test"], baselines=conclusion["baselines"])
        trials.append(replace(result, run_id=receipts.run_ids.get(number), model_uri=receipts.model_uris.get(number)))
    if job.root is not None:
        run = trials[0] if trials else RunResult("interrupted")
        return replace(run, status=run.status if job.conclusion else "interrupted", error=error or run.error)
    best = None if conclusion["best"] is None else trials[conclusion["best"]]
    status = "interrupted" if not job.conclusion else "finished" if conclusion["rankings"] else "failed"
    error = error or ("no trial finished" if status == "failed" else None)
    return SweepResult(
        status, receipts.run_ids.get(None), best, trials, conclusion["metric"], conclusion["rankings"], error
    )

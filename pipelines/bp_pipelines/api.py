"""The commands, from Python."""

from collections.abc import Sequence
from os import PathLike, fspath

from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.schema import Config
from bp_pipelines.jobs.job import Job, Spec, provenance
from bp_pipelines.jobs.results import RunResult, SweepResult
from bp_pipelines.model.predictor import Predictor
from bp_pipelines.search.space import Request, build_space

File = str | PathLike[str]


def launch(request: Request, kind: str, quiet: bool = False) -> tuple[Config, RunResult | SweepResult]:
    from bp_pipelines.display import Display
    from bp_pipelines.jobs.driver import drive

    config, space = build_space(request, sweeping=kind == "sweep")
    job = Job.create(Spec(kind=kind, space=space, sweep=config.sweep, provenance=provenance()), config)
    return config, drive(job, config, Display(quiet))


def _request(
    overrides: Sequence[str | Sequence[str]], data: File | None, target: str | None, folder: File | None, name: str
) -> Request:
    flat = [text for each in overrides for text in ([each] if isinstance(each, str) else each)]
    return Request(flat, fspath(data) if data else None, target, fspath(folder) if folder else None, name)


def train(
    *overrides: str | Sequence[str],
    data: File | None = None,
    target: str | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
) -> RunResult:
    """`bp train`. Wrong input raises `InputError`; a run that diverges or fails says so in `status` and `error`."""
    _, result = launch(_request(overrides, data, target, config_dir, config_name), "run", quiet)
    assert isinstance(result, RunResult)
    return result


def sweep(
    *overrides: str | Sequence[str],
    data: File | None = None,
    target: str | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
) -> SweepResult:
    """`bp sweep`."""
    _, result = launch(_request(overrides, data, target, config_dir, config_name), "sweep", quiet)
    assert isinstance(result, SweepResult)
    return result


def load_model(run: str = "last", *overrides: str) -> Predictor:
    """A finished run's or trial's model, or a sweep's winner's. `overrides` are `tracking.*`."""
    from bp_pipelines.tracking.catalog import Catalog

    return Catalog(settings_only(overrides, ["tracking"]).tracking).predictor(run)

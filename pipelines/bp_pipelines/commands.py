"""What each command does with its arguments. Each returns its exit status."""

import json
import os
import socket
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

import bp_pipelines
from bp_pipelines.api import launching
from bp_pipelines.api.arguments import Result
from bp_pipelines.api.finding import open_catalog
from bp_pipelines.api.returned import returned, store_of
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.config.schema import READING_KEYS, Config
from bp_pipelines.errors import InputError, redact, without_login
from bp_pipelines.jobs import recovery
from bp_pipelines.records.results import Interrupted, RunResult, Status, SweepResult
from bp_pipelines.records.spec import Kind
from bp_pipelines.reporting import comparison, summary
from bp_pipelines.reporting.blocks import Block, show
from bp_pipelines.reporting.terminal import say
from bp_pipelines.tracking.location import sqlite_file

if TYPE_CHECKING:
    from bp_pipelines.reporting.assessments import Evaluation, Explanation


def _answer(arguments: Namespace, as_json: Any, blocks: Iterable[Block]) -> None:
    if arguments.json:
        print(json.dumps(as_json, allow_nan=False))
    else:
        show(blocks)


def _present(result: RunResult | SweepResult, arguments: Namespace) -> int:
    if arguments.json:
        _answer(arguments, result.to_json(), [])
    elif result.status != Status.INTERRUPTED:
        show(summary.of_run(result) if isinstance(result, RunResult) else summary.of_sweep(result))
        if result.run_id:
            show([summary.ui_hint(result, store_of(result), arguments.overrides)])
        if result.identical is not None:
            show(["identical" if result.identical else "not identical: the hashes differ from the first time"])
    if result.error:
        say(result.error if result.error.startswith("interrupted") else f"error: {result.error}")
    return 1 if result.error or result.identical is False else 0


def _job(arguments: Namespace, start: Callable[[], Result]) -> int:
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil --json
            result = start()
    except Interrupted as stopped:
        _present(stopped.result, arguments)
        raise
    return _present(result, arguments)


def _launch(arguments: Namespace, kind: Kind) -> int:
    request = Request(
        arguments.overrides, arguments.data, arguments.target, arguments.config_dir, arguments.config_name
    )
    if not arguments.cfg:
        return _job(arguments, lambda: launching.launch(request, kind, resume=arguments.resume))
    config, space = build_space(request, sweeping=kind == "sweep")
    tree = config.model_dump(mode="json", exclude=None if kind == "sweep" else {"sweep"})
    if kind == "sweep":
        tree["sweep"]["space"] = space.expressions()
    print(redact(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)), end="")
    return 0


def resume(arguments: Namespace) -> int:
    return _job(arguments, lambda: launching.resume(arguments.run, arguments.overrides))


def reproduce(arguments: Namespace) -> int:
    return _job(arguments, lambda: launching.reproduce(arguments.run, arguments.overrides, data=arguments.data))


def train(arguments: Namespace) -> int:
    return _launch(arguments, "sweep" if arguments.multirun else "run")


def sweep(arguments: Namespace) -> int:
    return _launch(arguments, "sweep")


def runs(arguments: Namespace) -> int:
    config = settings_only(arguments.overrides, ["tracking"])
    catalog = open_catalog(config)
    from bp_pipelines.tracking.catalog import comparable, listing

    for run_id in recovery.searches_being_extended(config.tracking.uri):
        say(f"note: {run_id[:8]} is shown as it was before an extension that is unfinished: bp resume {run_id[:8]}")
    if not arguments.run:
        listed = [listing(run) for run in catalog.recent(50)]
        _answer(arguments, listed, [summary.of_listed_runs(listed)])
        return 0
    if arguments.others:
        found = comparison.differences([comparable(catalog.find(name)) for name in (arguments.run, *arguments.others)])
        _answer(arguments, found, comparison.blocks(found))
        return 0
    run = catalog.find(arguments.run)
    result = returned(catalog.result(run), config.tracking)
    if isinstance(result, SweepResult):
        blocks = list(summary.of_sweep(result, top=None))
    else:
        blocks = [*summary.of_run(result), summary.status(result)]
    _answer(arguments, result.to_json() | {"kind": listing(run)["kind"]}, blocks)
    return 0


def predict(arguments: Namespace) -> int:
    from bp_pipelines.api import predicting
    from bp_pipelines.api.models import open_model
    from bp_pipelines.data.source import existing
    from bp_pipelines.reporting import writers

    path, output = existing(arguments.file), arguments.output and Path(arguments.output)
    if output:
        writers.check_output(output, writers.WRITERS, [path])
    allowed = [f"data.{key}" for key in READING_KEYS]
    predictor, job, config = open_model(arguments.run, arguments.overrides, allowed)
    if output:
        writers.check_not_training_data(output, job.inputs())
    if job.label.status == Status.PRUNED:
        say("note: this trial was pruned, so its model has only the training that it had until then")
    more = arguments.interval, arguments.reasons
    writers.write(predicting.predictions(predictor, path, arguments.id, config.data, say, *more), output)
    return 0


def _present_assessment(found: "Evaluation | Explanation", arguments: Namespace) -> int:
    if arguments.output:
        from bp_pipelines.reporting.writers import write_files

        write_files(files := found.files(), Path(arguments.output))
        say(f"wrote {', '.join(files)} to {arguments.output}")
    _answer(arguments, found.to_json(), found.blocks())
    return 0


def evaluate(arguments: Namespace) -> int:
    found = bp_pipelines.evaluate(
        arguments.run, arguments.file, arguments.overrides, interval=arguments.interval, against=arguments.against
    )
    return _present_assessment(found, arguments)


def explain(arguments: Namespace) -> int:
    return _present_assessment(bp_pipelines.explain(arguments.run, arguments.file, arguments.overrides), arguments)


def export(arguments: Namespace) -> int:
    more = {"with_data": arguments.with_data, "interval": arguments.interval}
    written = bp_pipelines.export(arguments.run, arguments.output, arguments.overrides, **more)
    _answer(arguments, written.to_json(), written.blocks())
    return 0


def report(arguments: Namespace) -> int:
    from bp_pipelines.reporting.report import ENDINGS
    from bp_pipelines.reporting.writers import check_output

    if arguments.output:
        check_output(Path(arguments.output), ENDINGS, [])
    found = bp_pipelines.report([arguments.run, *arguments.others], arguments.overrides, test=arguments.test)
    if arguments.output:
        found.save(arguments.output)
        say(f"wrote {arguments.output}")
    _answer(arguments, found.to_json(), found.blocks())
    return 0


def _first_page(config: Config, name: str | None) -> str:
    """That of the run, or else of the last one if there is any."""
    catalog = open_catalog(config)
    from bp_pipelines.tracking.catalog import page_of

    if name:
        return page_of(catalog.find(name))
    with suppress(InputError):
        return page_of(catalog.find("last"))
    return ""


def ui(arguments: Namespace) -> int:
    config = settings_only(arguments.overrides, ["tracking"])
    uri = config.tracking.uri
    if uri.startswith("http"):
        show([f"The tracking server has its own UI: open {without_login(uri)}/{_first_page(config, arguments.run)}"])
        return 0
    if (path := sqlite_file(uri)) and not path.exists():
        raise InputError(f"there is no store at {path}: train something here first, or set tracking.uri")
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except (OSError, OverflowError):
        raise InputError(f"port {arguments.port} is not free: choose another with --port") from None
    page = _first_page(config, arguments.run)
    print(f"MLflow's UI is starting (Ctrl-C stops it). Open\nhttp://127.0.0.1:{arguments.port}/{page}", flush=True)
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_LOGGING_LEVEL": "WARNING",
    }
    server = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(arguments.port), "--workers", "1"]
    server += ["--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-P", "-m", *server], os.environ | settings)

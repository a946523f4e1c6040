"""What each command does with its arguments. Each returns its exit status."""

import json
import os
import socket
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import yaml

from bp_pipelines import api
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.config.schema import READING_KEYS
from bp_pipelines.errors import InputError, redact
from bp_pipelines.records.results import Interrupted, RunResult, Status, SweepResult
from bp_pipelines.records.spec import Kind
from bp_pipelines.reporting import results as reports
from bp_pipelines.reporting.terminal import say
from bp_pipelines.storage import write_atomically
from bp_pipelines.tracking.location import sqlite_file


def _print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def _present(result: api.Result, arguments: Namespace) -> int:
    if arguments.json:
        _print_json(result.to_json())
    elif result.status != Status.INTERRUPTED:
        reports.show_run(result) if isinstance(result, RunResult) else reports.show_sweep(result)
        if result.run_id:
            reports.ui_hint(arguments.overrides)
        if result.identical is not None:
            reports.line("identical" if result.identical else "not identical: the hashes differ from the first time")
    if result.error:
        say(result.error if result.error.startswith("interrupted") else f"error: {result.error}")
    return 1 if result.error or result.identical is False else 0


def _job(arguments: Namespace, start: Callable[[], api.Result]) -> int:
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
        return _job(arguments, lambda: api.launch(request, kind))
    config, space = build_space(request, sweeping=kind == "sweep")
    tree = config.model_dump(mode="json", exclude=None if kind == "sweep" else {"sweep"})
    if kind == "sweep":
        tree["sweep"]["space"] = {axis.key: axis.expression() for axis in space.axes}
    print(redact(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)), end="")
    return 0


def resume(arguments: Namespace) -> int:
    return _job(arguments, lambda: api.resume(arguments.run, arguments.overrides))


def reproduce(arguments: Namespace) -> int:
    return _job(arguments, lambda: api.reproduce(arguments.run, arguments.overrides, data=arguments.data))


def train(arguments: Namespace) -> int:
    return _launch(arguments, "sweep" if arguments.multirun else "run")


def sweep(arguments: Namespace) -> int:
    return _launch(arguments, "sweep")


def runs(arguments: Namespace) -> int:
    catalog = api.open_catalog(settings_only(arguments.overrides, ["tracking"]))
    from bp_pipelines.tracking.catalog import summary

    if not arguments.run:
        listed = [summary(run) for run in catalog.recent(50)]
        _print_json(listed) if arguments.json else reports.show_runs(listed)
        return 0
    run = catalog.find(arguments.run)
    result = catalog.result(run)
    if arguments.json:
        _print_json(result.to_json() | {"kind": summary(run)["kind"]})
    elif isinstance(result, SweepResult):
        reports.show_sweep(result, top=None)
    else:
        reports.show_run(result)
        reports.line(f"status {result.status}{f': {result.error}' if result.error else ''}")
    return 0


def predict(arguments: Namespace) -> int:
    from bp_pipelines import predicting
    from bp_pipelines.data.source import existing
    from bp_pipelines.reporting import writers

    config = settings_only(arguments.overrides, ["tracking", *(f"data.{key}" for key in READING_KEYS)])
    path, output = existing(arguments.file), arguments.output and Path(arguments.output)
    if output:
        writers.check_output(output, path)
    predictor = api.open_catalog(config).predictor(arguments.run)
    writers.write(predicting.predictions(predictor, path, arguments.id, config.data, say), output)
    return 0


def export(arguments: Namespace) -> int:
    output = Path(arguments.output)
    if output.suffix != ".safetensors":
        raise InputError(f"{output} must end in .safetensors: did you mean {output.with_suffix('.safetensors')}?")
    catalog = api.open_catalog(settings_only(arguments.overrides, ["tracking"]))
    run = catalog.trained(arguments.run)
    catalog.predictor(run.info.run_id)  # which checks the weights against their hash
    try:
        write_atomically(output, catalog.download(run, "weights.safetensors"))
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    written = {"run_id": run.info.run_id, "path": str(output), "weights_sha256": run.data.tags["bp.weights_sha256"]}
    _print_json(written) if arguments.json else reports.line(f"wrote the weights of run {run.info.run_id} to {output}")
    return 0


def ui(arguments: Namespace) -> int:
    config = settings_only(arguments.overrides, ["tracking"])
    uri = config.tracking.uri
    if uri.startswith("http"):
        reports.line(f"The tracking server has its own UI: open {uri}")
        return 0
    if (path := sqlite_file(uri)) and not path.exists():
        raise InputError(f"there is no store at {path}: train something here first, or set tracking.uri")
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except (OSError, OverflowError):
        raise InputError(f"port {arguments.port} is not free: choose another with --port") from None
    newest = api.open_catalog(config).recent(1)
    page = f"/#/experiments/{newest[0].info.experiment_id}/runs?workflowType=machine_learning" if newest else ""
    print(f"MLflow's UI is starting (Ctrl-C stops it). Open\nhttp://127.0.0.1:{arguments.port}{page}", flush=True)
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_LOGGING_LEVEL": "WARNING",
    }
    server = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(arguments.port), "--workers", "1"]
    server += ["--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-P", "-m", *server], os.environ | settings)

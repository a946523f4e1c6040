"""Migrations from format 1, which the first release wrote.

That release stored `auto` as it was typed, and left out the keys that a config did not set. Its choices are written
out here, and must never follow today's defaults.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from bp_pipelines.config.composition import filled_in, resolve, with_values
from bp_pipelines.config.overrides import parse
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.records import events
from bp_pipelines.records.history import History
from bp_pipelines.records.journal import Entry, Numbering
from bp_pipelines.records.lines import LineReader
from bp_pipelines.records.results import Conclusion, RunResult
from bp_pipelines.records.serial import from_json
from bp_pipelines.records.spec import Header, Outline
from bp_pipelines.storage import Json

_DEFAULTS = {
    "epochs": 40,
    "batch_sizes": [[0, 32], [1000, 64], [2000, 128], [8000, 256]],
    "shards": [[1, 1], [128, 2], [256, 4], [2048, 8]],
    "strong": {"dropout": 0.35, "relu_init": "fan_in", "other_init": "fan_in", "most_decay": 2, "decay_per_epoch": 100},
    "mild": {"dropout": 0.1, "relu_init": "he", "other_init": "glorot", "most_decay": 0.01, "decay_per_epoch": None},
    "very_few_rows": 500,
    "reads_like_format_1": True,
    "table_scale": "quantile",
    "array_scale": "standard",
    "knots": 128,
    "rows_per_bin": 64,
    "fewest_rows_for_bins": 256,
    "most_bins": 128,
    "most_ramps": 2048,
    "most_ramp_cells": 200_000_000,
}
_KEYS = {
    "seed": 0,
    "engine": "cpu",
    "data": {
        "name": "digits",
        "valid_fraction": 0.15,
        "test_fraction": 0.15,
        "seed": 0,
        "max_categories": 100,
        "lookup": False,
        "folds": 1,
        "weight": None,
        "max_gigabytes": 8.0,
        **dict.fromkeys(["task", "scale", "scale_target", "bins"], "auto"),
        **dict.fromkeys(["header", "delimiter", "decimal", "day_first"], "auto"),
        **dict.fromkeys(["path", "target", "positive", "valid_path", "test_path", "split_by_time", "split_by_group"]),
        **dict.fromkeys(["missing", "encoding", "sheet", "earliest_year"]),
        **{name: [] for name in ("ignore", "categorical", "numeric", "dates", "rename_labels")},
    },
    "model": {
        "hidden": [128, 128],
        "activation": "relu",
        "depth": None,
        "width": None,
        **dict.fromkeys(["init_weights", "init_from", "threshold"]),
        **dict.fromkeys(["output", "loss", "dropout", "init"], "auto"),
    },
    "optimizer": {
        "name": "adam",
        "lr": 0.003,
        "l1": 0.0,
        "l2": 0.0,
        "momentum": 0.0,
        "weight_decay": "auto",
        "schedule": "cosine",
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-8,
    },
    "train": {
        "shuffle": True,
        "dtype": "float32",
        "reduction": "mean",
        **dict.fromkeys(["epochs", "updates", "batch_size", "shards"], "auto"),
        **dict.fromkeys(["target_loss", "patience", "class_weight"]),
    },
}
_FREE_TEXT = {
    *(f"data.{name}" for name in ("path", "valid_path", "test_path", "encoding", "sheet")),
    *(f"data.{name}" for name in ("target", "split_by_time", "split_by_group")),
    "model.init_weights",
}


def config(tree: Json) -> Json:
    return filled_in(tree, _KEYS)


def spec(old: Json) -> Json:
    space = old["space"] | {"bases": {name: config(tree) for name, tree in old["space"]["bases"].items()}}
    original = old["original"] and old["original"] | {"waves": old["waves"] or [], "pruned_at": old["stop_at"]}
    same = {name: old[name] for name in ("kind", "sweep", "command", "provenance", "moved")}
    return same | {"space": space, "defaults": _DEFAULTS, "original": original}


def header(old: Json) -> Json:
    outline = {"data_name": "", "trials": 1, "inputs": old["inputs"]}
    same = {name: old[name] for name in ("created", "cluster", "tracking")}
    return same | {"spec": spec(old["spec"]), "outline": outline}


def run_document(old: Json) -> Json:
    same = {name: old[name] for name in ("result", "inputs", "provenance")}
    return same | {"config": config(old["config"]), "defaults": _DEFAULTS}


def sweep_document(old: Json) -> Json:
    configs = [config(with_values({}, trial["params"])) for trial in old["trials"]]
    return old | {"spec": spec(old["spec"]), "configs": configs}


def model_document(old_run: Json) -> Json:
    files = {"encoder_file": "encoder.json", "weights_file": "weights.safetensors"}
    member = {"weight": 1.0, "network": old_run["network"], "dtype": old_run["config"]["train"]["dtype"]}
    return {"members": [member | files | {"sha256": old_run["result"]["weights_sha256"]}]}


def _meaning(column: Json, habits: Json) -> Json:
    """Format 1 knew a column's kind and unit, but a decimal mark only for the whole file."""
    kind, feature = column["kind"], column["features"][0]
    meaning = {"kind": kind, "also_missing": habits["missing"]}
    if kind == "category":
        return meaning | {"levels": "loose"}
    if feature["part"] == "value" and (seen := feature["knots"] or feature["edges"]):
        meaning |= {"lowest": seen[0], "highest": seen[-1]}
    if kind == "date":
        order = {True: "dmy", False: "mdy", None: None}[habits["day_first"].get(column["name"])]
        return meaning | {"order": order, "earliest_year": 1969}
    decimal = habits["decimal"] or "."
    may_group = max(-meaning.get("lowest", -1000), meaning.get("highest", 1000)) >= 1000
    return meaning | {
        "decimal": decimal,
        "thousands": ".,".replace(decimal, "") if may_group else None,
        "unit": column["unit"],
        "counts_ticks": True,
    }


def encoder_document(old: Json) -> Json:
    if "columns" not in old["inputs"]:
        return old
    habits = old["inputs"]["habits"]
    columns = [
        {"name": column["name"], "meaning": _meaning(column, habits), "features": column["features"]}
        for column in old["inputs"]["columns"]
    ]
    return old | {"inputs": {"columns": columns, "encoding": None, "positions": habits["positions"]}}


def data_document(old_encoder: Json) -> Json:
    """Format 1 did not store the split. It is made again from its seed, by code whose results are pinned."""
    inputs = encoder_document(old_encoder)["inputs"]
    if "columns" not in inputs:
        return {"reading": None, "split": None}
    meanings = {column["name"]: column["meaning"] for column in inputs["columns"]}
    task = "classification" if old_encoder["target"]["labels"] else "regression"
    reading = {"main": None, "target": None, "columns": meanings, "others": {}, "task": task}
    return {"reading": reading, "split": None}


def _lines(journal: Path) -> Iterator[Json]:
    """Up to the first damaged one. Format 1 did not number its lines, so there is no telling what that one held."""
    return filter(None, takewhile(bool, LineReader(journal).new()))


def with_outline(migrated: Header, journal: Path) -> Header:
    """A sweep's first line has its name, such as `churn.csv: tpe of 36`."""
    first = next(_lines(journal), None)
    if migrated.spec.kind == "run" or not first or not migrated.outline:
        return migrated
    data_name, _, rest = first["name"].rpartition(": ")
    outline = Outline(data_name=data_name, trials=int(rest.split()[-1]), inputs=migrated.outline.inputs)
    return migrated.model_copy(update={"outline": outline})


def _value(key: str, text: str) -> Any:
    """A param's value. Text was stored as it is, and anything else in Hydra's grammar."""
    if key in _FREE_TEXT and text != "null":
        return text
    if key == "train.class_weight" and text.startswith("{"):
        return {label: float(weight) for label, weight in re.findall(r"(.+?):([\d.e+-]+)(?:,|$)", text[1:-1])}
    return resolve({"value": parse(f"value={text}").value()})["value"]


def _trial_started(line: Json) -> events.TrialStarted:
    values = {key: _value(key, text) for key, text in line["params"].items()}
    prefix = "bp.sha256."
    hashes = {tag.removeprefix(prefix): value for tag, value in line["tags"].items() if tag.startswith(prefix)}
    settled = from_json(RunConfig, config(with_values({}, values)))
    return events.TrialStarted(line["trial"], settled, line["name"], hashes)


def _events(line: Json, history: History) -> Iterator[events.Event]:
    """A line's fields said what kind of event it was."""
    trial = line["trial"]
    if "name" in line and trial is not None:
        yield _trial_started(line)
    if "wave" in line:
        yield events.WaveProposed(line["wave"], line["points"])
    if "curve" in line:
        yield events.EpochsTrained(trial, line["first_epoch"], line["curve"])
    if "paused" in line:
        yield events.TrialPaused(trial, line["rung"], line["paused"], line["hosts"], line["platform"])
    if "result" in line:
        yield events.TrialEnded(trial, from_json(RunResult, line["result"]))
    if "model" in line:
        yield events.WinnerChosen(trial)
    if "crown" in line:
        yield events.WinnerScored(trial, history.results()[trial].varied, **line["crown"])
    if "conclusion" in line:
        yield events.JobEnded(from_json(Conclusion, line["conclusion"]), history.winners_result())


def entries(migrated: Header, journal: Path) -> Iterator[Entry]:
    numbering, history = Numbering(), History()
    for number, line in enumerate(_lines(journal)):
        if number == 0:
            yield numbering.entry(events.JobStarted(migrated), line["time"])
        for event in _events(line, history):
            history.add(event)
            yield numbering.entry(event, line["time"])

"""From format 1 to 2.

Format 1 stored `auto` as it was typed, and left out the keys that a config did not set.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from bp_pipelines.storage import Json
from bp_pipelines.upgrades.parts import fill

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


def _config(params: Json) -> Json:
    config: Json = {}
    for key, value in params.items():
        section, _, name = key.partition(".")
        fill(config, {section: {name: value}} if name else {key: value})
    return fill(config, _KEYS)


def _spec(old: Json) -> Json:
    space = old["space"] | {"bases": {name: fill(tree, _KEYS) for name, tree in old["space"]["bases"].items()}}
    original = old["original"] and old["original"] | {"waves": old["waves"] or [], "pruned_at": old["stop_at"]}
    same = {name: old[name] for name in ("kind", "sweep", "command", "provenance", "moved")}
    return fill(same | {"space": space, "original": original}, {"defaults": _DEFAULTS})


def _run(old: Json) -> Json:
    same = {name: old[name] for name in ("result", "inputs", "provenance")}
    lacks = [] if old["result"]["weights_sha256"] else ["encoder.json", "data.json"]
    return fill(same | {"config": old["config"], "lacks": lacks}, {"config": _KEYS, "defaults": _DEFAULTS})


def _sweep(old: Json) -> Json:
    return old | {"spec": _spec(old["spec"]), "configs": [_config(trial["params"]) for trial in old["trials"]]}


def _model(old_run: Json) -> Json:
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


def _encoder(old: Json) -> Json:
    if "columns" not in old["inputs"]:
        return old
    habits = old["inputs"]["habits"]
    columns = [
        {"name": column["name"], "meaning": _meaning(column, habits), "features": column["features"]}
        for column in old["inputs"]["columns"]
    ]
    return old | {"inputs": {"columns": columns, "encoding": None, "positions": habits["positions"]}}


def _data(old_encoder: Json) -> Json:
    """The split was not stored. It is made again from its seed, by code whose results are pinned."""
    inputs = _encoder(old_encoder)["inputs"]
    if "columns" not in inputs:
        return {"reading": None, "split": None}
    meanings = {column["name"]: column["meaning"] for column in inputs["columns"]}
    task = "classification" if old_encoder["target"]["labels"] else "regression"
    return {"reading": {"main": None, "target": None, "columns": meanings, "others": {}, "task": task}, "split": None}


def _value(key: str, text: str) -> Any:
    """A param's value. Text was stored as it is, and anything else in Hydra's grammar."""
    if key in _FREE_TEXT and text != "null":
        return text
    if key == "train.class_weight" and text.startswith("{"):
        return {label: float(weight) for label, weight in re.findall(r"(.+?):([\d.e+-]+)(?:,|$)", text[1:-1])}
    parsed = OverridesParser.create().parse_override(f"value={text}").value()
    return cast(list[Any], OmegaConf.to_container(OmegaConf.create([parsed]), resolve=True))[0]


def _events(line: Json) -> Iterator[Json]:
    """A line's fields said what kind of event it was."""

    def event(kind: str, *same: str, **others: Any) -> Json:
        return {"event": kind, "time": line["time"]} | {name: line[name] for name in same} | others

    if "name" in line and line["trial"] is not None:
        config = _config({key: _value(key, text) for key, text in line["params"].items()})
        prefix = "bp.sha256."
        hashes = {tag.removeprefix(prefix): value for tag, value in line["tags"].items() if tag.startswith(prefix)}
        yield event("TrialStarted", "trial", config=config, title=line["name"], data_sha256=hashes)
    if "wave" in line:
        yield event("WaveProposed", "wave", "points")
    if "curve" in line:
        yield event("EpochsTrained", "trial", "first_epoch", "curve")
    if "paused" in line:
        yield event("TrialPaused", "trial", "rung", "hosts", "platform", scores=line["paused"])
    if "result" in line:
        yield event("TrialEnded", "trial", "result")
    if "model" in line:
        yield event("WinnerChosen", "trial")
    if "crown" in line:
        yield event("WinnerScored", "trial", **line["crown"])
    if "conclusion" in line:
        yield event("JobEnded", "conclusion")


def _job(old: Json) -> Json:
    """Lines were not numbered, so there is no telling what a damaged one held, and the journal ends there."""
    lines, outline = list(takewhile(bool, old["events"])), {"data_name": "", "trials": 1, "inputs": old["inputs"]}
    if lines and old["spec"]["kind"] == "sweep":  # the first has its name, such as `churn.csv: tpe of 36`
        data_name, _, budget = lines[0]["name"].rpartition(": ")
        outline |= {"data_name": data_name, "trials": int(budget.split()[-1])}
    events = [{"event": "JobStarted", "time": line["time"]} for line in lines[:1]]
    events += [event for line in lines for event in _events(line)]
    counts: Counter[int | None] = Counter()
    for event in events:
        event["place"] = counts[event.get("trial")]
        counts[event.get("trial")] += 1
    same = {name: old[name] for name in ("created", "cluster", "tracking")}
    return same | {"spec": _spec(old["spec"]), "outline": outline, "events": events}


MADE_FROM = {"model.json": "run.json", "data.json": "encoder.json"}  # format 1 had no such files
_UPGRADES = {"job": _job, "run": _run, "sweep": _sweep, "model": _model, "encoder": _encoder, "data": _data}


def upgrade(kind: str, old: Json) -> Json:
    return _UPGRADES[kind](old) if kind in _UPGRADES else old

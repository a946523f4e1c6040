"""From format 4 to 5, in which networks are blocks, every past is a list of events, and no private cell is kept."""

from itertools import pairwise
from pathlib import PurePath

from bp_pipelines.storage import Json
from bp_pipelines.upgrades.parts import CONFIGS, DEFAULTS, add, fill, parts

_DEFAULTS = {
    **dict.fromkeys(["refits", "keeps_copies_together", "scores_by_halves", "scores_unseen_ids"], False),
    **dict.fromkeys(["asks_about_counts", "ensembles_whole_settings", "ensembles_by_own_loss"], False),
    **dict.fromkeys(["reads_text", "hides_private_levels", "goes_by_column", "intervals_follow_noise"], False),
    **dict.fromkeys(["most_looked_up", "strong_for_numbers", "table_updates_for_classes"]),
    **dict.fromkeys(["most_lr_for_classes_by_words", "coarser_bins_for_classes"]),
    **{name: {"l1_for_width": 0, "most_l1_for_width": 0} for name in ("strong", "mild")},
    "most_terms": 16_384,
    "rolling_folds": 1,
    "rolling_share": 0.0,
    "trend_share": 0.0,
}
_OF_A_TRIALS_START: Json = {
    **dict.fromkeys(["metric", "validation_set", "reading", "command"]),
    **{name: {} for name in ("data_sha256", "varied", "scored_rows", "decisions")},
    "title": "",
    "formulas": [],
}
_CONFIG = {
    "data": {"refit": False, "text": [], "trend": [], "exposure": None},
    "model": {"norm": None, "residual": False, "linear_path": False, "column_scale": False, "label_smoothing": 0.0}
    | {"power": None, "quantiles": None},
    "optimizer": {"warmup": 0.0, "clip": None},
    "formulas": {},
}


def _drop_private_cells(document: Json) -> None:
    for feature in parts(document, "inputs.columns.*.features.*", "encoder.inputs.columns.*.features.*"):
        feature.pop("rare", None)
    for meaning in parts(document, "reading.columns.*", "reading.others.*.columns.*"):
        meaning.pop("sample", None)
    for layout in parts(document, "reading.main.layout", "reading.others.*.layout"):
        layout["notes"] = ["".join(note.partition("describes the columns")[:2]) for note in layout["notes"]]


def _as_blocks(member: Json) -> None:
    network = member["network"]
    layers = [
        {"name": str(number), "inputs": inputs, "units": units, "is_first": number == 1}
        for number, (inputs, units) in enumerate(pairwise(network["widths"]), 1)
    ]
    for hidden in layers[:-1]:
        hidden |= {"activation": network["activation"], "dropout": network["dropout"]}
    blocks = [{"kind": "Dense", "fields": layer} for layer in layers]
    member["network"] = {"blocks": blocks, "has_linear_path": False, "scaled_columns": None}
    member |= {"loss": network["loss"], "output": network["output"], "formula": None, "positive": 1}
    member |= {"power": None, "quantiles": [], "never_negative": False}


def _upgrade_events(events: list[Json], spec: Json) -> list[Json]:
    for event in filter(None, events):
        if event["event"] == "TrialStarted":
            fill(event, _OF_A_TRIALS_START)
        elif event["event"] == "TimeRanOut":  # at first, one stage stood for all the cancelled trials
            stage = event["cut"].get("stage", 0)
            fill(event["cut"], {"rungs_reached": {str(trial): stage for trial in event["cut"]["cancelled"]}})
    for ranking in parts(events, "*.conclusion.rankings.*"):
        ranking["repeats"] = spec["sweep"]["repeats"]
    return events


def _choices(waves: list[Json], cuts: list[Json], best: int | None, ensemble: Json) -> list[Json]:
    events = [{"event": "WaveProposed", "wave": wave, "points": each} for wave, each in enumerate(filter(None, waves))]
    events += [{"event": "TimeRanOut", "cut": cut} for cut in cuts]
    if best is not None:
        events.append({"event": "WinnerScored", "trial": best, "test": {}, "baselines": {}})
    return [*events, {"event": "EnsembleChosen", "metrics": {}} | ensemble] if ensemble.get("shares") else events


def _sweep(old: Json) -> Json:
    spec, end, events = old["spec"], old["conclusion"], []
    spec["lag"]["to_first_rung"] = False  # the scores at the rungs were not stored
    metric = next((ranking["metric"] for ranking in end["rankings"]), None)
    for result, config in zip(old["trials"], old["configs"], strict=True):
        trial = result["trial"]
        started = {"trial": trial, "config": config, "varied": result["varied"], "metric": metric}
        events.append({"event": "TrialStarted"} | started)
        events.append({"event": "TrialEnded", "trial": trial, "result": result})
    ensemble = {"shares": end.get("ensemble"), "metrics": end.get("ensemble_metrics")}
    ensemble["threshold"] = end.get("ensemble_threshold")
    events += _choices(old["waves"], old.get("cuts", []), end["best"], ensemble)
    events.append({"event": "JobEnded", "conclusion": end})
    data_name = ", ".join(PurePath(path).name for path in list(old["inputs"])[:1])
    outline = {"data_name": data_name or "built-in data", "trials": len(old["trials"]), "inputs": old["inputs"]}
    return {"spec": spec, "outline": outline, "events": _upgrade_events(events, spec)}


def _past_of_a_reproduction(original: Json) -> Json:
    configs = original.get("configs", {})
    events = [{"event": "TrialStarted", "trial": int(trial), "config": each} for trial, each in configs.items()]
    numbers = sorted(map(int, configs)) or range(len(original["fingerprints"]))
    for trial, fingerprint in zip(numbers, original["fingerprints"], strict=True):
        result = dict(zip(["status", "epochs", "weights_sha256", "last_weights_sha256"], fingerprint, strict=True))
        if original["pruned_at"] and configs and configs["0"]["data"]["folds"] not in ("auto", 1):
            fold: Json = {"stopped_by": None, "epochs": 0, "best_epoch": 0, "metrics": {}}
            result["folds"] = [fold] * original["pruned_at"]
        events.append({"event": "TrialEnded", "trial": trial, "result": result | {"trial": trial}})
    ensemble = {"shares": original.get("ensemble")}
    events += _choices(original["waves"], original.get("cuts", []), original["best"], ensemble)
    return {"run_id": original["run_id"], "extends": False, "jobs": [], "events": events}


def _past_of_an_extension(earlier: Json, journal: list[Json]) -> Json:
    """It names no run, so the whole job is sent again, to the runs that have the job's name."""
    waves = earlier.get("points") or [event["points"] for event in parts(journal, "*") if "points" in event]
    cuts = earlier.get("cuts") or [cut for cut in parts(journal, "*.cut") if cut["wave"] < earlier["waves"]]
    pruned = [{"trial": int(trial), "rung": rung} for trial, rung in earlier["pruned_at"].items()]
    ranking = {"metric": "", "places": [place | {"score": 0, "spread": None, "pruned": True} for place in pruned]}
    events = _choices(waves[: earlier["waves"]], cuts, earlier["best"], {})
    events.append({"event": "JobEnded", "conclusion": {"status": "finished", "rankings": [ranking]}})
    return {"run_id": "", "extends": True, "jobs": [], "events": events}


def _job(job: Json, original: Json | None, earlier: Json | None) -> Json:
    for event in parts(job["events"], "*"):
        # Only the trials of format 1 have no metric, and that format did not store what it decided about the data.
        if event["event"] == "TrialStarted" and event.get("metric") is None and not (earlier or {}).get("waves"):
            event["decisions"] = None
    if original:
        job["past"] = _past_of_a_reproduction(original)
    elif earlier and earlier["waves"]:
        job["past"] = _past_of_an_extension(earlier, job["events"])
    for holder in (job, *parts(job, "past")):
        _upgrade_events(holder["events"], job["spec"])
    return job


def upgrade(kind: str, document: Json) -> Json:
    add(document, CONFIGS, _CONFIG)
    add(document, DEFAULTS, _DEFAULTS)
    for defaults in parts(document, *DEFAULTS):
        defaults["guesses_loosely"] = defaults.pop("reads_like_format_1")
    _drop_private_cells(document)
    for member in parts(document, "members.*"):
        _as_blocks(member)
    original, earlier = (document.get("spec", {}).pop(name, None) for name in ("original", "earlier"))
    if kind == "job":
        return _job(document, original, earlier)
    if kind == "sweep":
        return _sweep(document)
    if kind == "run":
        return document | {"lacks": [*document.get("lacks", []), "learnt.safetensors"], "formulas": [], "readings": {}}
    added: Json = {
        "model": {"unseen_ids": None, "noise": None},
        "data": {"decisions": {}},
        "start": {"hashes_rare_levels": True},
        "checkpoint": {"curve": [], "hosts": [], "platform": None},
    }
    return fill(document, added.get(kind, {}))

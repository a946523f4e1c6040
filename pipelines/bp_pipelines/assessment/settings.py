"""Sorting the trials of one job or of several into settings, and finding what tells those apart."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from bp.objectives import cost
from bp_pipelines.config.overrides import as_text
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.errors import InputError
from bp_pipelines.records.kept import Kept
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.storage import Json

SEEDS = ("seed", "data.seed")
_SHAPE = ("model.depth", "model.width")  # which say no more than model.hidden
_OF_THE_FILES = ("name", "path", "valid_path", "test_path")
_OF_THE_SPLIT = ("target", "task", "weight", "valid_fraction", "test_fraction", "split_by_time", "split_by_group")
_OF_THE_LOSS = ("model.loss", "model.output", "data.scale_target", "train.class_weight")
_AUTO_BY_DEFAULT = [key for key, value in RunConfig().params().items() if value == "auto"]


@dataclass(frozen=True)
class Repeat:
    kept: Kept
    result: RunResult
    job: str
    metric: str  # that its job ranks by
    files: Mapping[str, str]  # the SHA-256 of each of its job's data files, by its path

    @property
    def run_id(self) -> str:
        return self.kept.label.run_id

    @property
    def seeds(self) -> tuple[int, int]:
        return self.result.params["data.seed"], self.result.params["seed"]

    def rows(self, part: str) -> str:
        """The same for repeats that were scored on the same rows. A run without a digest of those goes by its keys."""
        keys = (f"data.{key}" for key in (*_OF_THE_FILES, *_OF_THE_SPLIT, "seed", "folds"))
        return self.kept.label.scored_rows.get(part) or repr(list(map(self.content, keys)))

    def value(self, key: str) -> object:
        return self.result.varied[key] if key in self.result.varied else self.result.params.get(key)

    def content(self, key: str) -> str:
        """The same for equal values. A file goes by what it holds, wherever it was."""
        value = self.value(key)
        return self.files.get(value, value) if isinstance(value, str) else as_text(value)


@dataclass(frozen=True)
class Setting:
    repeats: list[Repeat]  # in the order of their seeds

    @property
    def status(self) -> Status:
        """It has finished only if all of its repeats have."""
        statuses = {each.result.status for each in self.repeats}
        return next(
            (each for each in (Status.FAILED, Status.DIVERGED, Status.PRUNED) if each in statuses), Status.FINISHED
        )

    def is_ranked(self, metric: str) -> bool:
        return self.status == Status.FINISHED and all(metric in each.result.metrics for each in self.repeats)

    def value(self, key: str) -> object:
        return self.repeats[0].value(key)

    def is_comparable(self, other: "Setting", part: str) -> bool:
        """A split that only one of them has may be easier or harder than the rest."""
        return {each.rows(part) for each in self.repeats} == {each.rows(part) for each in other.repeats}


def _differing(keys: Iterable[str], among: Sequence[Repeat]) -> list[str]:
    return [key for key in keys if len({each.content(key) for each in among}) > 1]


def _all_keys(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    return [key for key in dict.fromkeys(itertools.chain.from_iterable(mappings)) if key not in SEEDS]


def _chosen_keys(repeats: Sequence[Repeat]) -> list[str]:
    """Those that were swept, or that some job was given. Any other is an `auto`, and may depend on the split."""
    swept = _all_keys(each.result.varied for each in repeats)
    always_auto = set.intersection(*(set(each.result.auto_keys) for each in repeats))
    return [key for key in _all_keys(each.result.params for each in repeats) if key in swept or key not in always_auto]


def sort_into_settings(repeats: Sequence[Repeat]) -> list[Setting]:
    """Of two trials with the same setting and seeds, only the first is kept."""
    keys, found = _chosen_keys(repeats), defaultdict[str, dict[tuple[int, int], Repeat]](dict)
    for each in repeats:
        found[repr(list(map(each.content, keys)))].setdefault(each.seeds, each)
    return [Setting([by_seeds[seeds] for seeds in sorted(by_seeds)]) for by_seeds in found.values()]


def varied_keys(settings: Sequence[Setting]) -> list[str]:
    """The swept keys that tell the settings apart, and any others that differ between the jobs."""
    repeats = [each for setting in settings for each in setting.repeats]
    swept = _all_keys(each.result.varied for each in repeats)
    swept = [key for key in swept if not any(_differing([key], setting.repeats) for setting in settings)]
    of_each_job = defaultdict[str, list[Repeat]](list)
    for each in repeats:
        of_each_job[each.job].append(each)

    def differs_between_jobs(key: str) -> bool:
        return len({frozenset(each.content(key) for each in own) for own in of_each_job.values()}) > 1

    others = [key for key in _chosen_keys(repeats) if key not in (*swept, *_SHAPE) and differs_between_jobs(key)]
    firsts = [each.repeats[0] for each in settings]
    swept = _differing(swept, firsts)
    if len({repr(list(map(each.content, swept))) for each in firsts}) == len(firsts) and all(
        key in each.result.varied for key in swept for each in firsts
    ):
        return swept  # and the others follow from those, as a config group's keys do
    return [*swept, *_differing(others, firsts)]


def shown_values(settings: Sequence[Setting], key: str) -> list[object]:
    """Two versions of one file are told apart by their hashes."""
    firsts = [each.repeats[0] for each in settings]
    if len({each.content(key) for each in firsts}) > len({as_text(each.value(key)) for each in firsts}):
        return [f"{each.value(key)} ({each.content(key)[:8]})" for each in firsts]
    return [each.value(key) for each in firsts]


def changed_autos(settings: Sequence[Setting], varied: Sequence[str]) -> dict[str, list[str]]:
    """Each `auto` that is not the same for all the settings, with the varied keys that it changed along with.

    Those are known from two settings that differ in one key alone. If there are none, it may be any of them.
    """
    firsts = [each.repeats[0] for each in settings]
    listed = [each.result.auto_keys or _AUTO_BY_DEFAULT for each in firsts]
    autos = [key for key in listed[0] if key not in (*varied, "train.updates") and all(key in each for each in listed)]
    causes: dict[str, set[str]] = {key: set() for key in _differing(autos, firsts)}
    for key in varied:
        alike = defaultdict(list)
        for each in firsts:
            alike[repr([each.content(other) for other in varied if other != key])].append(each)
        for auto in {auto for group in alike.values() for auto in _differing(causes, group)}:
            causes[auto].add(key)
    return {auto: [key for key in varied if key in found or not found] for auto, found in causes.items()}


def common_metric(repeats: Sequence[Repeat]) -> str:
    """That of the jobs. If theirs differ, or their losses do, it is a score that means the same for any model."""
    scored = [each for each in repeats if each.result.metrics] or repeats
    first, losses = scored[0], {_kind_of_loss(each.result.params) for each in scored}
    is_one_job = all(each.job == first.job for each in scored)
    if all(each.metric == first.metric for each in scored) and (
        is_one_job or first.metric != "valid_loss" or len(losses) == 1
    ):
        return first.metric
    if len(neutral := {neutral_metric(each.result) for each in scored}) > 1 or None in neutral:
        raise InputError("these runs have no score in common: all must be validated, and all on classes or on numbers")
    return str(neutral.pop())


def neutral_metric(result: RunResult) -> str | None:
    return next((name for name in ("valid_accuracy", "valid_rmse") if name in result.metrics), None)


def _kind_of_loss(params: Json) -> str:
    return repr([*map(params.get, _OF_THE_LOSS), params.get(f"formulas.{params['model.loss']}")])


def ranked(settings: Sequence[Setting], metric: str) -> list[list[Setting]]:
    """In groups that were validated on the same rows, each best first. Those that did not finish come last."""

    def order(setting: Setting) -> tuple[bool, bool, int, float]:
        results = [each.result for each in setting.repeats]
        scores = [each.metrics[metric] for each in results if metric in each.metrics]
        extent = min(len(each.folds) or each.epochs for each in results) if setting.status == Status.PRUNED else 0
        has_gaps = len(scores) < len(results)
        return not setting.is_ranked(metric), has_gaps, -extent, 0 if has_gaps else cost(metric, fmean(scores))

    groups: list[list[Setting]] = []
    for setting in settings:
        if not (group := next((each for each in groups if each[0].is_comparable(setting, "valid")), [])):
            groups.append(group)
        group.append(setting)
    return [sorted(group, key=order) for group in groups]

"""A config and its data, settled into a trial: no `auto` is left, and all that can be wrong has been checked."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from bp import weights
from bp.arrays import HostArray
from bp.network import Network, class_units
from bp.optimizers import Optimizer
from bp.problem import Plan
from bp.training import State, initial_state
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import Data, RunConfig
from bp_pipelines.config.settling import Size, settle, settle_target_scaling
from bp_pipelines.data.decisions import Decisions, key_of
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import DataFacts, Prepared
from bp_pipelines.data.source import existing
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.jobs.starting import Start
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.records.spec import Spec
from bp_pipelines.storage import write_atomically


@dataclass(frozen=True)
class Trial:
    config: RunConfig
    plan: Plan
    data: DataFacts
    start: list[HostArray]  # given starting weights: none, one network's, or each fold's
    probes: tuple[Plan, ...] = ()  # until these have been tried on an inner split, its epochs are only a guess

    def first_state(self, fold: int) -> State | None:
        return initial_state(self.plan, self.start[fold % len(self.start)]) if self.start else None

    def with_epochs(self, epochs: int) -> "Trial":
        updates = epochs * self.plan.updates_per_epoch(self.data.rows_for_a_network)
        train = self.config.train.model_copy(update={"epochs": epochs, "updates": updates})
        config = self.config.model_copy(update={"train": train})
        return replace(self, config=config, plan=replace(self.plan, epochs=epochs), probes=())


def with_moved_paths(data: Data, moved: Mapping[str, str]) -> Data:
    paths = {key: getattr(data, key) for key in ("path", "valid_path", "test_path")}
    return data.model_copy(update={key: moved[path] for key, path in paths.items() if path in moved})


class Planner:
    """It goes by the defaults that it is given. A config that is already settled comes out unchanged."""

    def __init__(
        self,
        defaults: Defaults,
        loader: Loader,
        announce: Callable[[Prepared], None],
        place_of_weights: Callable[[str], Path] = existing,
        moved: Mapping[str, str] | None = None,
        earlier_run: Start | None = None,
    ) -> None:
        self._defaults, self._loader, self._announce, self._moved = defaults, loader, announce, moved or {}
        self._earlier_run = earlier_run
        self._start_in = lru_cache(4)(lambda path: Start.read(place_of_weights(path), path))
        self._announced: set[str] = set()

    @staticmethod
    def of_job(spec: Spec, folder: JobFolder, announce: Callable[[Prepared], None]) -> "Planner":
        def own_copy(path: str) -> Path:
            """So that a resumed job starts its later trials from the same weights."""
            if not (copy := folder.copy_of_weights(path)).exists():
                if (original := existing(path)).is_dir():
                    raise InputError(f"model.init_weights: {path} is a folder")
                write_atomically(copy, original.read_bytes())
            return copy

        run_id = spec.space.init_from
        earlier = Start.read(folder.copy_of_weights(run_id), run_id) if run_id else None
        loader = Loader(spec.defaults, Decisions(folder.decisions), earlier.inherited if earlier else None)
        return Planner(spec.defaults, loader, announce, own_copy, spec.moved, earlier)

    def trial(self, config: RunConfig) -> Trial:
        asked, dtype = with_moved_paths(settle_target_scaling(config), self._moved), config.train.dtype
        data = self._loader.facts(asked, dtype)
        if data.may_be_counts and asked.task == "auto" and self._defaults.asks_about_counts and not self._earlier_run:
            data = self._loader.facts(asked := asked.model_copy(update={"task": _task_for_counts(config, data)}), dtype)
        if (bins := self._bins_for_rare_classes(config, data)) is not None:
            data = self._loader.facts(asked := asked.model_copy(update={"bins": bins}), dtype)
        if (reading := key_of("reading", data.config)) not in self._announced:
            self._announced.add(reading)
            self._announce(self._loader.prepare(asked, dtype))
        _check_threshold(config, data)
        with_data = config.model_copy(update={"data": data.config})
        size = Size(data.rows_for_a_network, data.columns, len(data.target.labels), _unevenness(config, data))
        config = settle(with_data, self._defaults, size, data.is_table and data.is_validated)
        members = self._starting_members(config, data)
        plan, lengths = _plan(config, data, self._defaults, members[0] if members else None), []
        if with_data.train.epochs == "auto" and self._has_inner_split(data):
            longest = int(settle(with_data, self._defaults, size, is_validated_table=True).train.epochs)
            lengths = [longest >> halvings for halvings in reversed(range(longest.bit_length()))]
        probes = tuple(replace(plan, epochs=epochs, patience=None) for epochs in lengths)
        try:
            return Trial(config, plan, data, [weights.flatten(plan.network, tensors) for tensors in members], probes)
        except ValueError as error:
            raise InputError(f"model.init_weights does not fit: {error}") from None

    def data_of(self, trial: Trial) -> Prepared:
        return self._loader.prepare(trial.config.data, trial.plan.dtype)

    def misread_columns(self, trial: Trial) -> list[str]:
        return self._loader.misread_columns(trial.config.data)

    def _bins_for_rare_classes(self, config: RunConfig, data: DataFacts) -> int | None:
        """Class weights make the few rows of a rare class easy to memorise. None leaves the bins as they are."""
        fewest, totals = self._defaults.fewest_bins_with_class_weights, data.class_totals
        if fewest is None or config.data.bins != "auto" or config.train.class_weight is None or not totals:
            return None
        rare_rows = data.rows["train"] * (1 - max(totals) / math.fsum(totals))
        bins = max(fewest, int(2 * rare_rows / self._defaults.rows_per_bin))
        return bins if bins < int(data.config.bins) else None

    def _has_inner_split(self, data: DataFacts) -> bool:
        is_long_enough = data.rows["train"] >= self._defaults.fewest_rows_for_inner_split
        return bool(self._defaults.inner_fraction) and data.is_table and not data.is_validated and is_long_enough

    def _starting_members(self, config: RunConfig, data: DataFacts) -> list[dict[str, HostArray]]:
        if self._earlier_run or not config.model.init_weights:
            return self._earlier_run.members if self._earlier_run else []
        start = self._start_in(config.model.init_weights)
        start.check_inputs(self._loader.prepare(config.data, config.train.dtype))
        if (count := len(start.members)) > 1 and count != data.folds:
            raise InputError(f"model.init_weights holds {count} networks, so it needs data.folds={count}")
        return start.members


def _task_for_counts(config: RunConfig, data: DataFacts) -> str:
    """Taken for classes, counts are predicted to be the commonest one in nearly every row. So bp does not guess."""
    model = config.model
    if model.loss in ("cross_entropy", "perceptron") or model.output not in ("auto", "identity"):
        return "classification"
    if model.loss != "auto":
        return "regression"
    raise InputError(
        f"the target {data.target.name} holds {', '.join(data.target.labels[:4])} and so on, and its larger values are "
        "rare. They may be counts or classes.\nFor counts, add data.task=regression; for classes, "
        "data.task=classification"
    )


def _check_threshold(config: RunConfig, data: DataFacts) -> None:
    threshold, classes = config.model.threshold, len(data.target.labels)
    if threshold is not None and classes != 2:
        raise InputError(f"model.threshold is for two classes, and the target has {classes or 'numbers'}")
    if isinstance(threshold, str) and not data.is_validated:
        raise InputError(f"model.threshold={threshold} is chosen on validation rows, and there are none: give a number")
    if isinstance(threshold, str) and data.validated_classes < 2:
        raise InputError(
            f"model.threshold={threshold} is chosen on validation rows, which have one class: give a number"
        )


def _class_weight(config: RunConfig, data: DataFacts) -> str | tuple[float, ...] | None:
    given, labels = config.train.class_weight, [str(label) for label in data.target.labels]
    if given is not None and not labels:
        raise InputError("train.class_weight needs classes, and the target is a number")
    if isinstance(given, dict):
        if strangers := sorted(given.keys() - labels):
            hint = suggest(strangers[0], labels)
            raise InputError(f"train.class_weight names {strangers[0]}, which is not a class: {hint}")
        given = tuple(given.get(label, 1.0) for label in labels)
    if isinstance(given, tuple) and len(given) != len(labels):
        raise InputError(f"train.class_weight has {len(given)} weights for {len(labels)} classes: {', '.join(labels)}")
    if isinstance(given, tuple) and not any(map(operator.mul, given, data.class_totals)):
        raise InputError("train.class_weight is 0 for every class of the training rows")
    return given


def _unevenness(config: RunConfig, data: DataFacts) -> float:
    """The rows' mean squared class weight over their squared mean, as in Kish's effective sample size."""
    if (given := _class_weight(config, data)) is None:
        return 1.0
    of_classes = [1 / (total or 1) for total in data.class_totals] if isinstance(given, str) else given
    pairs = [(total, weight / max(of_classes)) for total, weight in zip(data.class_totals, of_classes, strict=True)]
    squares, plain = math.fsum(n * w * w for n, w in pairs), math.fsum(n * w for n, w in pairs)
    return squares / plain * math.fsum(data.class_totals) / plain


def _plan(config: RunConfig, data: DataFacts, defaults: Defaults, tensors: dict[str, HostArray] | None) -> Plan:
    model, target = config.model, data.target
    units = class_units(model.output, model.loss, len(target.labels)) if target.labels else len(target.scale)
    last_bias = (tensors or {}).get(f"b{len(model.hidden) + 1}")
    if len(target.labels) == 2 and model.output != "softmax" and last_bias is not None and last_bias.size <= 2:
        units = last_bias.size  # two classes may have one unit or two, and given weights say which
    lowest, highest = data.target_range
    if not target.labels and model.loss == "cross_entropy" and (lowest < 0 or highest > 1):
        raise InputError("model.loss=cross_entropy needs targets from 0 to 1: use model.loss=squared")
    if model.output == "softmax" and units == 1:
        raise InputError("model.output=softmax is constant for one output: use model.output=identity or sigmoid")
    widths = (data.width, *model.hidden, units)
    return Plan(
        Network(widths, model.activation, model.output, model.loss, float(model.dropout)),
        Optimizer(**config.optimizer.model_dump()),
        seed=config.seed,
        engine=config.engine,
        init=model.init,
        class_weight=_class_weight(config, data),
        weighs_valid_classes=defaults.weighs_valid_classes,
        counts_mistakes=defaults.counts_mistakes,
        **config.train.model_dump(exclude={"class_weight", "updates"}),
    )

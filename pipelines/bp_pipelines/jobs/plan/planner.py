"""A config and its data, settled into a trial: no `auto` is left, and all that can be wrong has been checked."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np

from bp import weights
from bp.arrays import HostArray
from bp.formulas import Formula, FormulaError
from bp.losses import DEVIANCES, LOSSES
from bp.network import Network
from bp.objectives import Objective
from bp.optimizers import Optimizer
from bp.problem import Plan
from bp.training import State, initial_state
from bp_pipelines.config import formulas
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.formulas import Formulas
from bp_pipelines.config.schema import Architecture, Data, RunConfig
from bp_pipelines.config.settling import Size, asked_loss, settle, settle_target
from bp_pipelines.data import amounts
from bp_pipelines.data.decisions import Decisions, key_of
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import DataFacts, Prepared
from bp_pipelines.data.source import existing
from bp_pipelines.data.tables.frames import Held
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.jobs.plan import formula_checks, trends
from bp_pipelines.jobs.plan.naming import data_name
from bp_pipelines.jobs.plan.starting import Start
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.job import Job
from bp_pipelines.reporting.observer import Observer
from bp_pipelines.storage import Json, write_atomically


@dataclass(frozen=True)
class Trial:
    config: RunConfig
    formulas: Formulas
    plan: Plan
    data: DataFacts
    start: list[HostArray]  # given starting weights: none, one network's, or each fold's
    probes: tuple[Plan, ...] = ()  # until these have been tried on an inner split, its epochs are only a guess

    @cached_property
    def params(self) -> Json:
        return self.config.settled_params()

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
    """It goes by its job's defaults. A config that is already settled comes out unchanged."""

    def __init__(self, job: Job, observer: Observer, held: Held | None = None) -> None:
        """A table that is `held` is read in place of data.path."""
        self._job, self._observer, self._defaults, self._moved = job, observer, job.spec.defaults, job.spec.moved
        self._start_in = lru_cache(4)(lambda name: Start.read(self.starting_weights(name), name))
        self._earlier_run = self._start_in(run_id) if (run_id := job.spec.space.init_from) else None
        self.decisions = Decisions(job.folder.decisions if job.folder else None)
        inherited = self._earlier_run.inherited if self._earlier_run else None
        self.loader = Loader(self._defaults, self.decisions, inherited, held)
        self._notes: set[str] = set()
        self._trend_of, self._check_targets = cache(self._find_trend), cache(self._check_that_targets_suit)
        self.summaries: dict[str, DataSummary | None] = {}  # by each way in which a file has been read

    def starting_weights(self, name: str) -> Path:
        """A job on disk keeps a copy, so that its later trials start from the same weights when it is resumed."""
        if not self._job.folder:
            return existing(name)
        if not (copy := self._job.folder.copy_of_weights(name)).exists():
            if (original := existing(name)).is_dir():
                raise InputError(f"model.init_weights: {name} is a folder")
            write_atomically(copy, original.read_bytes())
        return copy

    def trial(self, config: RunConfig, stored: Sequence[Formula] = ()) -> Trial:
        """Formulas that were stored with the config keep their steps, however this bp would differentiate them."""
        own = {each.name: each for each in stored or self._job.spec.formulas} or formulas.parse(config)
        asked, dtype = with_moved_paths(settle_target(config), self._moved), config.train.dtype
        data = self.loader.facts(asked, dtype)
        if data.may_be_counts and asked.task == "auto" and self._defaults.asks_about_counts and not self._earlier_run:
            data = self.loader.facts(asked := asked.model_copy(update={"task": _task_for_counts(config, data)}), dtype)
        if asked_loss(config) in DEVIANCES and not data.target.labels:
            self._check_targets(asked, dtype, asked_loss(config))
        if self._may_follow_a_trend(config, data):
            loss = asked_loss(config) if asked_loss(config) in DEVIANCES else "auto"  # whose target is not scaled
            trend = self._trend_of(asked.model_copy(update={"bins": "auto"}), config.engine, loss)
            data = self.loader.facts(asked := asked.model_copy(update={"trend": trend}), dtype)
        if (bins := self._bins_for_rare_classes(config, data)) is not None:
            data = self.loader.facts(asked := asked.model_copy(update={"bins": bins}), dtype)
        if (reading := key_of("reading", data.config)) not in self.summaries:
            name = data_name(data.config, self._job.spec.space.folder)
            self.summaries[reading] = self._observer.see_data(self.loader.prepare(asked, dtype), name)
        _check_threshold(config, data)
        with_data = config.model_copy(update={"data": data.config})
        members = self._starting_members(with_data, data)
        with_data = with_data.model_copy(update={"model": _as_in_the_start(config.model, members)})
        size = _size(config, data)
        config = settle(with_data, own, self._defaults, size, data.is_table and data.is_validated)
        plan, lengths = _plan(config, own, data, self._defaults, members[0] if members else {}), []
        if with_data.train.epochs == "auto" and self._has_inner_split(data):
            longest = int(settle(with_data, own, self._defaults, size, is_validated_table=True).train.epochs)
            lengths = [longest >> halvings for halvings in reversed(range(longest.bit_length()))]
        if not stored:
            formula_checks.check(formulas.metrics(own), plan.objective, data, dtype)
        if config.model.init_weights and (
            differs := self._start_in(config.model.init_weights).other_layers(plan.network)
        ):
            self.note(f"model.init_weights was trained with {differs}, so its weights will not mean the same here")
        probes = tuple(replace(plan, epochs=epochs, patience=None) for epochs in lengths)
        used = {name: own[name] for name in config.formulas}
        try:
            return Trial(
                config, used, plan, data, [weights.flatten(plan.network, tensors) for tensors in members], probes
            )
        except ValueError as error:
            raise InputError(f"model.init_weights does not fit: {error}") from None

    def note(self, text: str) -> None:
        """It is said once, however many trials it is true of."""
        if text not in self._notes:
            self._notes.add(text)
            self._observer.say(f"note: {text}")

    def data_of(self, trial: Trial) -> Prepared:
        return self.loader.prepare(trial.config.data, trial.plan.dtype)

    def _check_that_targets_suit(self, asked: Data, dtype: str, loss: str) -> None:
        data = self.loader.prepare(asked, dtype)
        for part in (data.source.main, *data.source.others.values()):
            amounts.check_suits(Objective.of(data.encoder.target, loss), part, data.encoder.inputs.exposure)

    def _may_follow_a_trend(self, config: RunConfig, data: DataFacts) -> bool:
        if not self._defaults.trend_share or self._earlier_run or config.model.init_weights:
            return False
        is_open = config.data.trend == "auto" and data.config.scale == "quantile"
        return is_open and bool(data.config.time_column) and data.is_validated

    def _find_trend(self, asked: Data, engine: str, loss: str) -> tuple[str, ...]:
        def losses_with(columns: tuple[str, ...]) -> trends.Losses:
            data = self.loader.facts(encoding := asked.model_copy(update={"trend": columns}), "float32")
            config = trends.short_run(data.config, engine, loss)
            plan = _plan(settle(config, {}, self._defaults, _size(config, data), True), {}, data, self._defaults, {})
            return trends.losses_on_later_rows(plan, self.loader.prepare(encoding, "float32").dataset(), data.folds)

        if found := trends.choose(self.loader.prepare(asked, "float32"), losses_with, self._defaults.trend_share):
            self.note(
                f"the later rows bear out a trend in {', '.join(found)}, which the model follows beyond the training "
                "range. With 'data.trend=[]' it is flat there"
            )
        return found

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
        if (count := len(start.members)) > 1 and count != data.folds:
            raise InputError(f"model.init_weights holds {count} networks, so it needs data.folds={count}")
        start.check_inputs(self.loader.prepare(config.data, config.train.dtype))
        return start.members


def _size(config: RunConfig, data: DataFacts) -> Size:
    classes = len(data.target.labels)
    return Size(
        data.rows_for_a_network, data.columns, classes, data.is_table, data.has_words, _unevenness(config, data)
    )


def _as_in_the_start(model: Architecture, members: list[dict[str, HostArray]]) -> Architecture:
    """With starting weights, `auto` means whatever those have."""
    keys = [key for key in ("linear_path", "column_scale") if members and getattr(model, key) == "auto"]
    return model.model_copy(update={key: key in members[0] for key in keys})


def _task_for_counts(config: RunConfig, data: DataFacts) -> str:
    """Taken for classes, counts are predicted to be the commonest one in nearly every row. So bp does not guess."""
    model = config.model
    is_for_classes = any(each.is_for_classes for (name, _), each in LOSSES.items() if name == model.loss)
    if is_for_classes or model.output not in ("auto", "identity"):
        return "classification"
    if model.loss != "auto" and model.loss not in config.formulas:
        return "regression"
    raise InputError(
        f"the target {data.target.name} holds {', '.join(data.target.labels[:4])} and so on, and its larger values are "
        "rare. They may be counts or classes.\nFor counts, add model.loss=poisson, or data.task=regression for "
        "squared error; for classes, data.task=classification"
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


def _objective(config: RunConfig, own: Formulas, data: DataFacts, given: dict[str, HostArray]) -> Objective:
    """`given` are starting weights. Two classes may have one unit or two, and those say which."""
    model, last_bias = config.model, given.get(f"b{len(config.model.hidden) + 1}")
    may_have_either = len(data.target.labels) == 2 and model.output != "softmax"
    units = last_bias.size if may_have_either and last_bias is not None and last_bias.size <= 2 else None
    positive = 1 if data.config.positive is None else data.target.labels.index(data.config.positive)
    try:
        loss = own.get(model.loss, model.loss)
        of_the_loss = model.power, model.quantiles, all(min(each) >= 0 for each in data.target_examples)
        objective = Objective.of(data.target, loss, model.output, units, positive, *of_the_loss)
        objective = objective.starting_at(np.array(data.mean_rates))
    except ValueError as error:
        raise InputError(str(error)) from None
    lowest, highest = data.target_range
    if not data.target.labels and objective.loss.takes_shares and (lowest < 0 or highest > 1):
        raise InputError(f"model.loss={model.loss} needs targets from 0 to 1: use model.loss=squared")
    if model.output == "softmax" and objective.units == 1:
        raise InputError("model.output=softmax is constant for one output: use model.output=identity or sigmoid")
    return objective


def _plan(config: RunConfig, own: Formulas, data: DataFacts, defaults: Defaults, given: dict[str, HostArray]) -> Plan:
    model, optimizer, objective = config.model, config.optimizer, _objective(config, own, data, given)
    widths, class_weight = (data.width, *model.hidden, objective.units), _class_weight(config, data)
    if model.label_smoothing and (not data.target.labels or objective.loss.takes_signs):
        raise InputError("model.label_smoothing needs classes, and any model.loss but perceptron")
    assert model.dropout != "auto"
    try:
        return Plan(
            Network.of(
                widths,
                formulas.activations(config, own),
                model.dropout,
                model.norm,
                model.residual,
                bool(model.linear_path),
                bool(model.column_scale),
                data.input_columns,
            ),
            objective,
            replace(Optimizer(**optimizer.model_dump()), schedule=own.get(optimizer.schedule, optimizer.schedule)),
            seed=config.seed,
            engine=config.engine,
            init=model.init,
            class_weight=class_weight,
            label_smoothing=model.label_smoothing,
            weighs_valid_classes=defaults.weighs_valid_classes,
            counts_mistakes=defaults.counts_mistakes,
            **config.train.model_dump(exclude={"class_weight", "updates"}),
        )
    except FormulaError as error:
        raise InputError(str(error)) from None

"""A config and its data, settled into a trial: no `auto` is left, and all that can be wrong has been checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from safetensors import SafetensorError
from safetensors.numpy import load_file

from bp import weights
from bp.arrays import HostArray
from bp.network import Network, class_units
from bp.optimizers import Optimizer
from bp.problem import Plan
from bp_pipelines.config.schema import Data, RunConfig
from bp_pipelines.config.settling import settle, settle_target_scaling
from bp_pipelines.data.decisions import Decisions, key_of
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import DataFacts, Prepared
from bp_pipelines.data.source import existing
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.records.spec import Spec
from bp_pipelines.storage import write_atomically


@dataclass(frozen=True)
class Trial:
    config: RunConfig
    plan: Plan
    data: DataFacts
    start: list[HostArray]  # given starting weights: none, one network's, or each fold's


def with_moved_paths(data: Data, moved: dict[str, str]) -> Data:
    paths = {key: getattr(data, key) for key in ("path", "valid_path", "test_path")}
    return data.model_copy(update={key: moved[path] for key, path in paths.items() if path in moved})


class Planner:
    """It goes by the defaults that the job stored. A config that is already settled comes out unchanged."""

    def __init__(self, spec: Spec, folder: JobFolder, announce: Callable[[Prepared], None]) -> None:
        self._spec, self._folder, self._announce = spec, folder, announce
        self._loader = Loader(spec.defaults, Decisions(folder.decisions))
        self._tensors = lru_cache(4)(self._read_tensors)
        self._announced: set[str] = set()

    def trial(self, config: RunConfig) -> Trial:
        asked, dtype = with_moved_paths(settle_target_scaling(config), self._spec.moved), config.train.dtype
        data = self._loader.facts(asked, dtype)
        if (reading := key_of("reading", data.config)) not in self._announced:
            self._announced.add(reading)
            self._announce(self._loader.prepare(asked, dtype))
        with_data = config.model_copy(update={"data": data.config})
        facts = data.rows_for_a_network, data.columns, len(data.target.labels), data.is_table and data.is_validated
        config = settle(with_data, self._spec.defaults, *facts)
        members = weights.by_member(self._tensors(config.model.init_weights)) if config.model.init_weights else []
        if len(members) > 1 and len(members) != data.folds:
            raise InputError(f"model.init_weights holds {len(members)} networks, so it needs data.folds={len(members)}")
        plan = _plan(config, data, members[0] if members else None)
        try:
            return Trial(config, plan, data, [weights.flatten(plan.network, tensors) for tensors in members])
        except ValueError as error:
            raise InputError(f"model.init_weights does not fit: {error}") from None

    def data_of(self, trial: Trial) -> Prepared:
        return self._loader.prepare(trial.config.data, trial.plan.dtype)

    def misread_columns(self, trial: Trial) -> list[str]:
        return self._loader.misread_columns(trial.config.data)

    def _read_tensors(self, path: str) -> dict[str, HostArray]:
        """From the job's own copy, so that a resumed job starts its later trials from the same weights."""
        copy = self._folder.copy_of_weights(path)
        try:
            if not copy.exists():
                write_atomically(copy, existing(path).read_bytes())
            return load_file(copy)
        except (SafetensorError, OSError, TypeError) as error:
            raise InputError(f"model.init_weights: {path} is not a safetensors file of floats: {error}") from None


def _class_weight(config: RunConfig, data: DataFacts) -> str | tuple[float, ...] | None:
    given, labels = config.train.class_weight, [str(label) for label in data.target.labels]
    if given is not None and not labels:
        raise InputError("train.class_weight needs classes, and the target is a number")
    if isinstance(given, dict):
        for label in given.keys() - labels:
            raise InputError(f"train.class_weight names {label}, which is not a class: {suggest(label, labels)}")
        return tuple(given.get(label, 1.0) for label in labels)
    if isinstance(given, tuple) and len(given) != len(labels):
        raise InputError(f"train.class_weight has {len(given)} weights for {len(labels)} classes: {', '.join(labels)}")
    return given


def _plan(config: RunConfig, data: DataFacts, tensors: dict[str, HostArray] | None) -> Plan:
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
        **config.train.model_dump(exclude={"class_weight", "updates"}),
    )

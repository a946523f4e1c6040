"""A config and its data, settled into a trial: no `auto` is left, and all that can be wrong has been checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError
from safetensors.numpy import load_file

from bp import weights
from bp.arrays import HostArray
from bp.network import Network, choose_output, class_units
from bp.optimizers import Optimizer
from bp.problem import Plan
from bp.shards import default_shards
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.data.prepared import Loader, Prepared
from bp_pipelines.data.source import Source, existing
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.jobs.job import start_file
from bp_pipelines.storage import write_atomically

T = TypeVar("T")
_UNUSED_BY = {"adam": ("momentum",), "sgd": ("beta1", "beta2", "epsilon")}


@dataclass(frozen=True)
class Trial:
    config: RunConfig
    plan: Plan
    data: Prepared
    start: HostArray | None  # given starting weights


def _or(value: T | str, automatic: T) -> Any:
    return automatic if value == "auto" else value


class Planner:
    """Loads each distinct data config, and each file of starting weights, once."""

    def __init__(self, announce: Callable[[Prepared], None], moved: Mapping[str, str], start_folder: Path) -> None:
        self._loader, self._tensors, self._announce = Loader(), cache(self._read_tensors), announce
        self._moved, self._start_folder = moved, start_folder
        self._announced: set[Source] = set()
        self.inputs: dict[str, str] = {}  # the SHA-256 of each of the user's data files, by its path

    def _read_tensors(self, path: str) -> dict[str, HostArray]:
        """From the job's own copy, so that a resumed job starts its later trials from the same weights."""
        copy = self._start_folder / start_file(path)
        try:
            if not copy.exists():
                write_atomically(copy, existing(path).read_bytes())
            return load_file(copy)
        except (SafetensorError, OSError, TypeError) as error:
            raise InputError(f"model.init_weights: {path} is not a safetensors file of floats: {error}") from None

    def trial(self, config: RunConfig) -> Trial:
        # A squashing output cannot reach a standardised target.
        unbounded = config.model.output in ("auto", "identity") and config.model.loss != "cross_entropy"
        paths = {
            key: self._moved[path]
            for key, path in vars(config.data).items()
            if key.endswith("path") and path in self._moved
        }
        source = config.data.model_copy(update=paths | {"scale_target": _or(config.data.scale_target, unbounded)})
        data = self._loader.prepare(source, config.train.dtype)
        if data.source not in self._announced:
            self._announced.add(data.source)
            self.inputs |= data.inputs
            self._announce(data)
        config = _settle(config.model_copy(update={"data": data.config}), data)
        tensors = self._tensors(config.model.init_weights) if config.model.init_weights else None
        plan = _plan(config, data, tensors)
        try:
            return Trial(config, plan, data, None if tensors is None else weights.flatten(plan.network, tensors))
        except ValueError as error:
            raise InputError(f"model.init_weights does not fit: {error}") from None


def _settle(config: RunConfig, data: Prepared) -> RunConfig:
    """Settings that have no effect go back to their defaults, so that equal runs have equal configs."""
    model, optimizer, train = config.model, config.optimizer, config.train
    rows = data.count("train")
    if model.depth is not None or model.width is not None:
        width, depth = model.width or (*model.hidden, 128)[0], len(model.hidden) if model.depth is None else model.depth
        model = model.model_copy(update={"hidden": (width,) * depth})
    try:
        output, loss = choose_output(model.output, model.loss, len(data.encoder.target.labels))
    except ValueError as error:
        raise InputError(f"model.loss and model.output do not fit the data: {error}") from None
    batch_size = _or(train.batch_size, 32 if rows < 1000 else 64 if rows < 2000 else 128 if rows < 8000 else 256)
    # Ramps, or very few rows, overfit without strong dropout and decay. Anything else underfits with them.
    strong = bool(data.config.bins) or (data.config.scale == "quantile" and rows < 500)
    decay = float(f"{min(2, 100 * batch_size / rows):.2g}") if strong else 0.01  # no more in an epoch on a long table
    automatic: dict[str, dict[str, Any]] = {
        "model": {
            "hidden": model.hidden,
            "depth": None,
            "width": None,
            "output": output,
            "loss": loss,
            "dropout": _or(model.dropout, 0.35 if strong else 0.1) if model.hidden else 0.0,
            "activation": model.activation if model.hidden else "relu",
            "init": _or(
                model.init,
                "fan_in" if strong else "he" if model.activation == "relu" and model.hidden else "glorot",
            ),
        },
        "optimizer": {
            "weight_decay": _or(optimizer.weight_decay, decay),
            **{name: type(optimizer).model_fields[name].default for name in _UNUSED_BY[optimizer.name]},
        },
        "train": {
            "batch_size": batch_size,
            "epochs": _or(train.epochs, 40),
            "shards": _or(train.shards, default_shards(batch_size)),
        },
    }
    return config.model_copy(update={k: getattr(config, k).model_copy(update=v) for k, v in automatic.items()})


def _class_weight(config: RunConfig, data: Prepared) -> str | tuple[float, ...] | None:
    given, labels = config.train.class_weight, [str(label) for label in data.encoder.target.labels]
    if given is not None and not labels:
        raise InputError("train.class_weight needs classes, and the target is a number")
    if isinstance(given, dict):
        for label in given.keys() - labels:
            raise InputError(f"train.class_weight names {label}, which is not a class: {suggest(label, labels)}")
        return tuple(given.get(label, 1.0) for label in labels)
    if isinstance(given, tuple) and len(given) != len(labels):
        raise InputError(f"train.class_weight has {len(given)} weights for {len(labels)} classes: {', '.join(labels)}")
    return given


def _plan(config: RunConfig, data: Prepared, tensors: dict[str, HostArray] | None) -> Plan:
    model, target = config.model, data.encoder.target
    units = class_units(model.output, model.loss, len(target.labels)) if target.labels else len(target.scale)
    last_bias = (tensors or {}).get(f"b{len(model.hidden) + 1}")
    if len(target.labels) == 2 and model.output != "softmax" and last_bias is not None and last_bias.size <= 2:
        units = last_bias.size  # two classes may have one unit or two, and given weights say which
    if not target.labels and model.loss == "cross_entropy":
        y = target.encode(data.source.parts["train"].y)
        if y.min() < 0 or y.max() > 1:
            raise InputError("model.loss=cross_entropy needs targets from 0 to 1: use model.loss=squared")
    if model.output == "softmax" and units == 1:
        raise InputError("model.output=softmax is constant for one output: use model.output=identity or sigmoid")
    widths = (data.encoder.inputs.width, *model.hidden, units)
    return Plan(
        Network(widths, model.activation, model.output, model.loss, float(model.dropout)),
        Optimizer(**config.optimizer.model_dump()),
        seed=config.seed,
        engine=config.engine,
        init=model.init,
        class_weight=_class_weight(config, data),
        **config.train.model_dump(exclude={"class_weight"}),
    )

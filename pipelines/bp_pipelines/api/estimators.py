"""scikit-learn estimators. Each trains as `bp train data.test_fraction=0` does, but in memory."""

import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bp.arrays import HostArray
from bp.objectives import Scores
from bp_pipelines.config.checks import check_combinations
from bp_pipelines.config.composition import with_values
from bp_pipelines.config.overrides import literal, parse
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.config.schema import RunConfig, validate
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.tables.frames import Held, as_table
from bp_pipelines.errors import InputError
from bp_pipelines.inference.columns import find_columns
from bp_pipelines.inference.frames import as_pandas
from bp_pipelines.inference.meaning import loosely
from bp_pipelines.jobs import in_memory
from bp_pipelines.machine import cores
from bp_pipelines.reporting.data_summary import describe, surprises
from bp_pipelines.reporting.observer import Observer
from bp_pipelines.reporting.terminal import say
from bp_pipelines.storage import Json

# The config key that each parameter sets, unless it is None.
_KEYS = {
    **{name: f"model.{name}" for name in ("hidden", "activation", "dropout", "norm", "residual", "threshold", "loss")},
    **{name: f"optimizer.{name}" for name in ("lr", "weight_decay", "l1")},
    **{name: f"train.{name}" for name in ("epochs", "batch_size", "class_weight")},
    **{name: f"data.{name}" for name in ("bins", "folds", "categorical", "text", "scale_target")},
    "positive": "data.positive",
    "power": "model.power",
    "quantiles": "model.quantiles",
    "random_state": "seed",
}
_LIKE_A_TARGET = re.compile(r"_*y(\d*| weight)")
_FROM_Y = ("data.target", "data.task", "data.rename_labels")
_BY_LABEL = {"data.positive": "positive", "train.class_weight": "class_weight"}
# scikit-learn and pandas change the process's warning filters and then put them back, which goes wrong if two threads
# do it at once. So fits take turns at checking and reading their rows. They train side by side.
_PREPARING = threading.RLock()


@lru_cache(64)
def _composed(overrides: tuple[str, ...]) -> RunConfig:
    return build_space(Request(["data.test_fraction=0", *overrides], "the data frame"), sweeping=False)[1].config({})


def _plain(value: Any) -> Any:
    """A search may hand over NumPy's numbers."""
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _named(parameter: str, columns: Any, frame: pd.DataFrame) -> list[str]:
    """As in scikit-learn, columns are given by name, by position from 0, or by a mask."""
    listed: list[Any] = [columns] if isinstance(columns, str | int) else _plain(list(columns))
    try:
        return listed if all(isinstance(each, str) for each in listed) else list(frame.columns[listed])
    except IndexError:
        raise InputError(f"{parameter}={listed} does not fit the {frame.shape[1]} columns") from None


def _has_names(x: Any) -> bool:
    return isinstance(x, pd.DataFrame) and all(isinstance(name, str) for name in x.columns)


def _threads(n_jobs: int | None) -> int:
    """As in scikit-learn, -1 is every core and -2 all but one."""
    if n_jobs == 0:
        raise InputError("n_jobs=0 has no meaning: give a number of threads, or -1 for one on each core")
    return cores() if n_jobs is None else n_jobs if n_jobs > 0 else max(1, cores() + 1 + n_jobs)


class _Watcher(Observer):
    def __init__(self, verbose: bool) -> None:
        self._verbose, self.curves = verbose, defaultdict[int, list[Scores]](list)  # by fold
        self.surprises = list[str]()

    def see_data(self, data: Prepared, name: str) -> None:
        if self._verbose:
            say("\n".join(describe(data)))
        self.surprises += [surprise for surprise in surprises(data) if "a weight of 0" not in surprise]

    def see_epochs(self, trial: int, fold: int, first_epoch: int, curve: list[Scores]) -> None:
        self.curves[fold] += curve


# scikit-learn finds an estimator's parameters in the signature that this gives it, and has its own repr.
@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    hidden: Sequence[int] | None = None
    activation: str | Sequence[str] | None = None
    dropout: float | Sequence[float] | None = None
    norm: str | None = None
    residual: bool | None = None
    loss: str | None = None
    formulas: dict[str, str] | None = None
    lr: float | None = None
    weight_decay: float | None = None
    l1: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    bins: int | None = None
    folds: int | None = None
    categorical: Sequence[str] | Sequence[int] | None = None
    text: Sequence[str] | Sequence[int] | None = None
    overrides: Sequence[str] = ()
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """If it raises, the estimator is left as it was."""
        before, watcher = dict(vars(self)), _Watcher(self.verbose)
        try:
            with _PREPARING:
                targets, values = self._targets(_given(y))
                table, config = self._table_and_config(X, targets, sample_weight, values)
            result, self.model_ = in_memory.train(config, table, _threads(self.n_jobs), watcher, _PREPARING)
            for surprise in (*watcher.surprises, *result.diagnosis.values()):
                warnings.warn(re.sub(r"data\.(categorical|text)", r"\1=", surprise), stacklevel=2)
        except BaseException:
            self.__dict__ = before
            raise
        self.metrics_, self.params_, self.weights_sha256_ = result.metrics, result.params, result.weights_sha256
        self._curves = sorted(watcher.curves.items())
        return self

    def _targets(self, y: Any) -> tuple[HostArray, Json]:
        """A column for each target, and the config values that follow from them."""
        raise NotImplementedError

    def _as_frame(self, x: Any, *, is_training: bool) -> pd.DataFrame:
        """Columns without names are called x0, x1 and so on, or by the names that they had in training."""
        if (frame := as_pandas(x)) is None:
            x = check_array(x, dtype=None, ensure_all_finite="allow-nan", estimator=self)
        else:
            x = frame
        if is_training:
            self._columns = [] if frame is None else list(frame.columns)
        elif _has_names(x) and hasattr(self, "feature_names_in_"):
            return x
        elif frame is not None and self._goes_by_name(frame):
            x = frame.iloc[:, list(find_columns(map(str, self._columns), list(map(str, frame.columns)), "X").values())]
            x = x.set_axis(self._columns, axis=1)
        validate_data(self, x, reset=is_training, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(x.shape[1])])
        return x if is_training and _has_names(x) else pd.DataFrame(x).infer_objects().set_axis(names, axis=1)

    def _goes_by_name(self, frame: pd.DataFrame) -> bool:
        """It does not if it or the training frame has only pandas' own 0, 1, 2, ..., and the other has real names."""
        if not self._columns:
            return False
        if set(map(str, self._columns)) & set(map(str, frame.columns)):
            return True
        return not any(names == list(range(len(names))) for names in (self._columns, list(frame.columns)))

    def _config(self, values: Json) -> RunConfig:
        given = {_KEYS[name]: _plain(each) for name, each in self.get_params().items() if name in _KEYS}
        if (seed := self.random_state) is not None:
            is_number = isinstance(seed, int | np.integer)
            given["seed"] = int(seed if is_number else check_random_state(seed).randint(1 << 31))
        overrides = (self.overrides,) if isinstance(self.overrides, str) else tuple(self.overrides)
        overrides = (
            *(f"formulas.{name}={literal(str(text))}" for name, text in (self.formulas or {}).items()),
            *overrides,
        )
        for key in (parse(text).key_or_group for text in overrides):
            if key in _FROM_Y or key in _BY_LABEL:
                raise InputError(f"overrides cannot set {key}: it comes from {_BY_LABEL.get(key, 'y')}")
            if given.get(key) is not None:
                raise InputError(f"{key} is set twice, by a parameter and in overrides")
        set_values = {key: value for key, value in (given | values).items() if value is not None}
        config = validate(RunConfig, with_values(_composed(overrides).model_dump(), set_values))
        check_combinations(config)
        return config

    def _table_and_config(self, x: Any, targets: HostArray, sample_weight: Any, values: Json) -> tuple[Held, RunConfig]:
        frame = self._as_frame(x, is_training=True)
        check_consistent_length(frame, targets)
        if len(frame) < 2:
            raise InputError(f"training needs at least 2 rows, and n_samples={len(frame)}")
        prefix = "_" * max((len(name) for name in frame.columns if _LIKE_A_TARGET.fullmatch(loosely(name))), default=0)
        added = {f"{prefix}y{place + 1 if targets.shape[1] > 1 else ''}": y for place, y in enumerate(targets.T)}
        values = values | {"data.target": list(added)}
        if sample_weight is not None:
            if np.shape(sample_weight := np.asarray(sample_weight, np.float64)) != (len(frame),):
                raise InputError(f"sample_weight must have one number for each of the {len(frame)} rows")
            if not (sample_weight >= 0).all():
                raise InputError("sample_weight must not be negative or NaN")
            if not sample_weight.any():
                raise InputError("sample_weight is zero in every row")
            values["data.weight"] = f"{prefix}y weight"
            added[values["data.weight"]] = sample_weight
        if (exposure := getattr(self, "exposure", None)) is not None:
            values["data.exposure"] = _named("exposure", exposure, frame)[0]
        for parameter in ("categorical", "text"):
            if (columns := getattr(self, parameter)) is not None:
                values[f"data.{parameter}"] = _named(parameter, columns, frame)
        config = self._config(values)
        if not hasattr(self, "feature_names_in_"):  # an array's sorted column is not a row counter
            numbers = [
                name
                for name in frame.select_dtypes("number")
                if name not in (*config.data.categorical, *config.data.text)
            ]
            config = self._config(values | {"data.numeric": [*config.data.numeric, *numbers]})
        return Held(as_table(frame.assign(**added))), config

    def _predicted(self, x: Any, interval: float | None = None) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        with _PREPARING:
            frame = self._as_frame(x, is_training=False)
        return self.model_.predict(frame, interval)

    def history(self) -> pd.DataFrame:
        """A row for each epoch of each fold."""
        check_is_fitted(self, "model_")
        return pd.DataFrame(
            {"fold": fold, "epoch": at} | row for fold, rows in self._curves for at, row in enumerate(rows, 1)
        )


@dataclass(kw_only=True, repr=False, eq=False)
class BPClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A multilayer perceptron for classes, on a raw data frame or an array.

    A parameter sets the config key of its name, and None leaves bp's default. `overrides` sets any other key, as in
    `["optimizer.l2=0.01"]`. `positive` is the class that `threshold` is for: by default, the rarer of two.
    """

    class_weight: str | dict[Any, float] | None = None
    threshold: float | str | None = None
    positive: Any = None

    def _targets(self, y: Any) -> tuple[HostArray, Json]:
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
            raise InputError("y contains NaN, None or infinity: leave those rows out")
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise InputError(f"y has only one class, {_plain(self.classes_[0])!r}")
        values: Json = {"data.task": "classification"}
        if self.positive is not None:
            values["data.positive"] = self._name_of(self.positive, "positive")
        if isinstance(given := self.class_weight, dict):
            # As in scikit-learn, it may name classes that these rows lack, so long as it names all that they have.
            if given.keys() >= set(labels := self.classes_.tolist()):
                given = {label: given[label] for label in labels}
            values["train.class_weight"] = {self._name_of(k, "class_weight"): float(v) for k, v in given.items()}
        return np.array(self._class_names(), object)[numbers, None], values

    def _class_names(self) -> list[str]:
        """What the table calls them. Their numbers keep them apart and in order, and none can be taken for a gap."""
        digits = len(str(len(self.classes_)))
        return [f"#{number:0{digits}} {str(label)[:30]!r}" for number, label in enumerate(self.classes_)]

    def _name_of(self, label: Any, parameter: str) -> str:
        if label not in (labels := self.classes_.tolist()):
            raise InputError(f"{parameter} names {label!r}, which is not among the classes {labels[:12]}")
        return str(self._class_names()[labels.index(label)])

    @property
    def threshold_(self) -> float | None:
        return self.model_.decision.threshold

    def predict(self, X: Any) -> HostArray:
        names = self._predicted(X)["prediction"]
        return np.asarray(self.classes_[pd.Index(self._class_names()).get_indexer(names)])

    def predict_proba(self, X: Any) -> HostArray:
        """A column for each of `classes_`."""
        predicted = self._predicted(X)
        names = [f"probability_{name}" for name in self._class_names()]
        return np.array(predicted.reindex(columns=names, fill_value=0.0))  # all of a class's rows may have weighed 0


@dataclass(kw_only=True, repr=False, eq=False)
class BPRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A multilayer perceptron for one or several numeric targets. Its parameters are like `BPClassifier`'s."""

    scale_target: bool | str | None = None
    power: float | None = None
    quantiles: Sequence[float] | None = None
    exposure: str | int | None = None  # a column of X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any) -> tuple[HostArray, Json]:
        y = check_array(y, ensure_2d=False, dtype=(np.float64, np.float32), input_name="y", estimator=self)
        return y.reshape(len(y), -1), {"data.task": "regression"}

    def predict(self, X: Any) -> HostArray:
        return _squeezed(self._predicted(X).filter(regex="^prediction"))

    def predict_quantiles(self, X: Any) -> HostArray:
        """A column for each of the `quantiles`, from the lowest."""
        if not (found := self._predicted(X).filter(regex="^quantile_")).shape[1]:
            raise InputError("this was not fitted with loss='quantile'")
        return np.array(found)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[HostArray, HostArray]:
        """Lower and upper bounds, from the out-of-fold residuals."""
        predicted = self._predicted(X, level)
        return _squeezed(predicted.filter(regex="^lower")), _squeezed(predicted.filter(regex="^upper"))


def _given(y: Any) -> Any:
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    return y


def _squeezed(columns: pd.DataFrame) -> HostArray:
    return np.array(columns.iloc[:, 0] if columns.shape[1] == 1 else columns)

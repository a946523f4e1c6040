"""The typed config. It is validated once, here; nothing past this sees Hydra's containers."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bp.activations import OUTPUTS
from bp.engines import ENGINES
from bp.norms import NORMS
from bp.optimizers import NAMES
from bp.randomness import INITS
from bp_pipelines.config.values import (
    Auto,
    Count,
    DateFormat,
    FilePath,
    Flag,
    Fraction,
    Levels,
    Names,
    Natural,
    NonNegative,
    Positive,
    Text,
    as_pairs,
    can_be_an_output,
    epochs_or_share,
    fits_in_float32,
    known_encoding,
    one_of,
    one_or_several,
    rising,
    with_home,
)
from bp_pipelines.errors import InputError

MAX_TRIALS = 100_000
PATH_KEYS = ("data.path", "data.valid_path", "data.test_path", "model.init_weights")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Data(Section):
    name: Annotated[str, one_of("digits", "xor", "fashion_mnist", "file")] = "digits"
    path: FilePath | None = None
    target: Annotated[Text | tuple[Text, ...] | None, AfterValidator(one_or_several)] = None
    positive: Text | None = None
    weight: Text | None = None
    exposure: Text | None = None
    task: Annotated[str, one_of("auto", "classification", "regression")] = "auto"
    folds: Annotated[Count, Field(le=100)] | Auto = "auto"
    valid_fraction: Fraction | Auto = "auto"
    test_fraction: Fraction = 0.15
    valid_path: FilePath | None = None
    test_path: FilePath | None = None
    seed: Natural = 0
    split_by_time: Text | None = "auto"
    split_by_group: Text | None = None
    refit: Flag | Auto = "auto"
    scale: Annotated[str, one_of("auto", "quantile", "standard", "guarded", "shared", "none")] = "auto"
    scale_target: Flag | Literal["auto", "log"] = "auto"
    bins: Natural | Auto = "auto"
    trend: Auto | Names = "auto"
    max_categories: Count = 100_000
    lookup: Flag | Auto = "auto"
    max_gigabytes: Positive = 8.0
    ignore: Names = ()
    categorical: Names = ()
    text: Names = ()
    numeric: Names = ()
    dates: Annotated[tuple[tuple[Text, DateFormat | None], ...], BeforeValidator(as_pairs)] = ()  # (column, format)
    earliest_year: Annotated[Count, Field(ge=100, le=9800)] | None = None
    missing: Names | None = None  # an empty list says that no number stands for missing
    rename_labels: tuple[tuple[Text, Text], ...] = ()
    header: Flag | Auto = "auto"
    delimiter: Annotated[str, one_of("auto", "comma", "semicolon", "tab", "pipe", "space")] = "auto"
    decimal: Annotated[str, one_of("auto", "point", "comma")] = "auto"
    day_first: Flag | Auto = "auto"
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None
    sheet: Text | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        return self.target if isinstance(self.target, tuple) else (self.target,) if self.target else ()

    @property
    def time_column(self) -> str | None:
        """The one that splits the rows, if it was given or has been settled."""
        return None if self.split_by_time == "auto" else self.split_by_time


READING_KEYS = ("missing", "header", "delimiter", "decimal", "day_first", "dates", "earliest_year", "encoding", "sheet")


def holds_arrays(data: Data) -> bool:
    """Otherwise it is a table. A folder holds either IDX files or Parquet files."""
    path = Path(data.path or "")
    return data.name != "file" or path.suffix.lower() == ".npz" or (path.is_dir() and any(path.glob("*-*[-.]idx*")))


class Architecture(Section):
    hidden: tuple[Count, ...] = (128, 128)
    # These two reshape `hidden`, so that a search can vary them.
    depth: Annotated[Natural, Field(le=1000)] | None = None
    width: Count | None = None
    activation: str | tuple[str, ...] = "relu"  # this, the loss and the schedule are checked beside the formulas
    norm: Annotated[str, one_of(*NORMS)] | None = None
    residual: Flag = False
    linear_path: Flag | Auto = "auto"
    column_scale: Flag | Auto = "auto"
    output: Annotated[str, AfterValidator(can_be_an_output), one_of("auto", "softmax", "exp", *OUTPUTS)] = "auto"
    loss: str = "auto"
    power: Annotated[float, Field(strict=True, gt=1, lt=2)] | None = None
    quantiles: Annotated[Levels, Field(min_length=1, max_length=200)] | None = None
    label_smoothing: Fraction = 0.0
    dropout: Fraction | Auto | tuple[Fraction, ...] = "auto"
    init: Annotated[str, one_of("auto", *INITS)] = "auto"
    init_weights: FilePath | None = None
    init_from: Text | None = None
    threshold: Annotated[float, Field(strict=True, ge=0, le=1)] | Literal["f1", "balanced_accuracy"] | None = None


class Optimizer(Section):
    name: Annotated[str, one_of(*NAMES)] = "adam"
    lr: Positive | Auto = "auto"
    l1: NonNegative | Auto = "auto"
    l2: NonNegative = 0.0
    momentum: Fraction = 0.0
    weight_decay: NonNegative | Auto = "auto"
    schedule: str = "cosine"
    warmup: Fraction = 0.0
    clip: Annotated[Positive, AfterValidator(fits_in_float32)] | None = None
    beta1: Fraction = 0.9
    beta2: Fraction | Auto = "auto"
    epsilon: Positive = 1e-8


class Train(Section):
    epochs: Count | Auto = "auto"
    updates: Count | Auto = "auto"  # the fewest that `epochs=auto` makes
    batch_size: Count | Auto = "auto"
    shuffle: Flag = True
    dtype: Annotated[str, one_of("float32", "float64")] = "float32"
    reduction: Annotated[str, one_of("mean", "sum")] = "mean"
    target_loss: NonNegative | None = None
    patience: Annotated[Count | Fraction | Auto | None, BeforeValidator(epochs_or_share)] = "auto"
    shards: Annotated[Count, Field(le=1024)] | Auto = "auto"
    class_weight: tuple[NonNegative, ...] | dict[Text, NonNegative] | Literal["balanced"] | None = None


def _from_environment(name: str, fallback: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value or os.environ.get(name) or fallback)


def in_a_url(path: Path) -> str:
    """Only the signs that would mean something else there are escaped."""
    return re.sub("[%?#]", lambda found: f"%{ord(found[0]):02X}", str(path))


def _complete_uri(uri: str) -> str:
    """Left to itself, SQLAlchemy takes `postgresql://` to mean a driver that bp does not ship."""
    if find_spec("psycopg2"):
        uri = re.sub("^postgres(ql)?://", "postgresql+psycopg2://", uri)
    if not uri.startswith("sqlite:///"):
        return uri
    path, mark, options = uri.removeprefix("sqlite:///").partition("?")
    return f"sqlite:///{in_a_url(with_home(unquote(path)).absolute())}{mark}{options}"


def _flat_tags(tags: Any) -> Any:
    """An override such as `tracking.tags.git.branch=main` arrives nested."""
    if not isinstance(tags, Mapping):
        return {} if tags is None else tags
    return {name: str(value).lower() if isinstance(value, bool) else value for name, value in flatten(tags, depth=8)}


def _tag_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.\- :]{0,249}(/\w[\w.\- :]*)*", name) or len(name) > 250:
        raise ValueError(f"a tag's name has up to 250 letters, digits, spaces and _ . - : /, unlike {name}")
    if name.startswith(("bp.", "mlflow.")):
        raise ValueError(f"tags that start with bp. or mlflow. are set by bp, as {name} would be")
    return name


TagName = Annotated[Text, AfterValidator(_tag_name)]


class Cluster(Section):
    address: Annotated[str, _from_environment("RAY_ADDRESS", "local")] = Field(default="", validate_default=True)
    workers: Count = 1
    threads: Count | Auto = "auto"
    gpus: Annotated[NonNegative, Field(le=1)] | Auto = "auto"
    parallel_trials: Count | Auto = "auto"
    wait_seconds: Positive = 300.0
    silence_seconds: Annotated[Positive, Field(ge=2)] = 45.0
    checkpoint_seconds: Positive = 5.0


class Tracking(Section):
    uri: Annotated[
        str, _from_environment("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db"), AfterValidator(_complete_uri)
    ] = Field(default="", validate_default=True, repr=False)
    experiment: Annotated[Text, Field(min_length=1, max_length=256)] = "bp"
    run_name: Annotated[Text, Field(min_length=1, max_length=240)] | None = None
    tags: Annotated[dict[TagName, Annotated[Text, Field(max_length=5000)]], BeforeValidator(_flat_tags)] = Field(
        default_factory=dict
    )
    wait_seconds: Positive = 30.0


class Sweep(Section):
    space: dict[str, Any] = Field(default_factory=dict)
    method: Annotated[str, one_of("auto", "grid", "random", "tpe", "local")] = "auto"
    trials: Annotated[Count, Field(le=MAX_TRIALS)] | Auto = "auto"
    minutes: Positive | None = None
    ensemble: Flag | Auto = "auto"
    wave: Count = 12
    lag: Natural | Auto = "auto"
    seed: Natural = 0
    halving: Flag | Auto = "auto"
    rungs: Annotated[tuple[Annotated[Fraction, Field(gt=0)], ...], AfterValidator(rising)] = (1 / 9, 1 / 3)
    eta: Annotated[Count, Field(ge=2)] = 3
    repeats: Annotated[Count, Field(le=MAX_TRIALS)] = 1
    metric: str = "auto"


def _formula_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise ValueError(f"a formula's name is a letter and then up to 39 letters, digits or _, unlike {name}")
    return name


def _without_nulls(formulas: Any) -> Any:
    """So `formulas.NAME=null` takes one away."""
    if isinstance(formulas, Mapping):
        return {name: text for name, text in formulas.items() if text is not None}
    return {} if formulas is None else formulas


FormulaTexts = Annotated[
    dict[Annotated[str, AfterValidator(_formula_name)], Text], BeforeValidator(_without_nulls), Field(max_length=100)
]


class RunConfig(Section):
    """All that a run's weights depend on, beside its data and the version of bp."""

    seed: Natural = 0
    engine: Annotated[str, one_of(*ENGINES)] = "cpu"
    data: Data = Data()
    model: Architecture = Architecture()
    optimizer: Optimizer = Optimizer()
    train: Train = Train()
    formulas: FormulaTexts = Field(default_factory=dict)

    def params(self) -> dict[str, Any]:
        return dict(flatten(self.model_dump(mode="json"), depth=2))

    def auto_keys(self) -> list[str]:
        sections = {name: each for name, each in vars(self).items() if isinstance(each, Section)}
        return [
            f"{name}.{key}" for name, each in sections.items() for key, value in vars(each).items() if value == "auto"
        ]

    def settled_params(self) -> dict[str, Any]:
        """A settled config has only `model.hidden`. Its depth and width are added, if they say the same."""
        hidden = self.model.hidden
        shape = {"model.depth": len(hidden), "model.width": hidden[0] if hidden else 0}
        return self.params() | (shape if len(set(hidden)) <= 1 else {})


class Config(RunConfig):
    cluster: Cluster = Field(default_factory=Cluster)
    tracking: Tracking = Field(default_factory=Tracking)
    sweep: Sweep = Sweep()


def flatten(tree: Mapping[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if depth > 1 and isinstance(value, Mapping):
            leaves = flatten(value, depth - 1) if depth > 2 else value.items()
            yield from [(f"{key}.{inner}", leaf) for inner, leaf in leaves]
        else:
            yield key, value


KEYS = [*(key for key, _ in flatten(Config().model_dump(), depth=2)), "formulas"]
S = TypeVar("S", bound=Section)


def is_known(key: str) -> bool:
    """Whether it is one of bp's keys or lies within one. A formula may have any name."""
    return key.startswith("formulas.") or ".".join(key.split(".")[:2]) in KEYS


def unknown_key(key: str) -> InputError:
    """Only the last parts of keys are compared, since those of one section all begin alike."""
    section, _, name = key.rpartition(".")
    endings = {known: known.rpartition(".")[2] for known in KEYS}
    alike = difflib.get_close_matches(name, set(endings.values()), n=1, cutoff=0.78)
    close = [known for known, ending in endings.items() if ending in alike]
    beside = [known for known in KEYS if known.startswith(f"{section}.")]
    if close := [known for known in close if known in beside] or close:
        return InputError(f"unknown key {key}: did you mean {' or '.join(close)}?")
    if beside:
        return InputError(f"unknown key {key}: {section} has {', '.join(map(endings.__getitem__, beside))}")
    starts = dict.fromkeys(known.partition(".")[0] for known in KEYS)
    return InputError(f"unknown key {key}: a key starts with one of {', '.join(starts)}")


def validate(kind: type[S], tree: Mapping[str, Any]) -> S:
    try:
        return kind.model_validate(tree)
    except ValidationError as failure:
        raise _explain(failure, tree) from None


def _explain(failure: ValidationError, tree: Mapping[str, Any]) -> InputError:
    place = failure.errors()[0]["loc"]
    place = (
        place[:1] if place[0] in KEYS and place[0] != "formulas" else place[:2]
    )  # the rest names list items and members of a union
    key = ".".join(map(str, place))
    errors = [error for error in failure.errors() if error["loc"][: len(place)] == place]
    if errors[0]["type"] == "extra_forbidden":
        return unknown_key(key)
    reasons = [
        error["msg"].removeprefix("Value error, ").replace("valid tuple", "list such as [64,32]") for error in errors
    ]
    reason = " or ".join(dict.fromkeys(reasons)).replace("or Input should be", "or").replace("Input should", "it must")
    return InputError(f"{key}={dict(flatten(tree, depth=2)).get(key, errors[0]['input'])} is not valid: {reason}")

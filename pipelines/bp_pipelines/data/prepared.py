"""From a data config to split rows with an encoder fitted on the training part."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from bp.problem import Dataset, Rows
from bp_pipelines.config.schema import Data
from bp_pipelines.data import array_source, arrays
from bp_pipelines.data.scaling import fit_scaling
from bp_pipelines.data.source import Source, check_size, existing
from bp_pipelines.errors import InputError
from bp_pipelines.model.encoder import ArrayInputs, Encoder, TableInputs, Target
from bp_pipelines.storage import file_sha256
from bp_pipelines.tables import table_source
from bp_pipelines.tables.fitting import automatic_bins, fit_columns

# These shape the encoding of rows, and not which rows there are.
_ENCODING = ("scale", "scale_target", "bins", "max_categories")


@dataclass(frozen=True, eq=False)
class Prepared:
    name: str
    config: Data  # with no `auto` in it, and the bins that the budget allowed
    source: Source
    encoder: Encoder
    files: dict[str, tuple[str, str]]  # the path and SHA-256 of each file that was read, by its role
    dtype: str

    @property
    def inputs(self) -> dict[str, str]:
        return dict(file for role, file in self.files.items() if role != "digits")

    @cached_property
    def league(self) -> str:
        """The same for data whose validation rows and targets are the same."""
        source = self.source
        own_file = self.files.get("valid_path") or next(iter(self.files.values()), ("", self.name))
        facts = repr((own_file[1], source.target, source.labels)).encode()
        return hashlib.sha256(facts + source.valid_rows.tobytes() + source.parts["valid"].y.tobytes()).hexdigest()

    def count(self, part: str) -> int:
        return len(self.source.parts[part].y)

    def rows(self, part: str) -> Rows:
        raw = self.source.parts[part]
        return Rows(self.encoder.inputs.encode(raw.x, self.dtype), self.encoder.target.encode(raw.y))

    def dataset(self) -> Dataset:
        target = self.encoder.target
        return Dataset(self.rows("train"), self.rows("valid"), len(target.labels), tuple(target.scale))


def data_files(config: Data) -> dict[str, Path]:
    """Every file that this config reads, by its role."""
    files = {}
    if config.name == "digits":
        files["digits"] = arrays.digits_file()
    elif config.name != "xor":
        path = existing(str(config.path))
        files = arrays.idx_files(path) if path.is_dir() else {"path": path}
    return files | {key: existing(path) for key in ("valid_path", "test_path") if (path := getattr(config, key))}


def _load(config: Data) -> tuple[Source, dict[str, tuple[str, str]]]:
    files = data_files(config)
    is_table = "path" in files and files["path"].suffix.lower() != ".npz"
    source = (table_source if is_table else array_source).load(config, files)
    return source, {role: (str(path), file_sha256(path)) for role, path in files.items()}


def _settled(config: Data, source: Source) -> Data:
    is_table, rows = source.roles is not None, len(source.parts["train"].y)
    scale = ("quantile" if is_table else "standard") if config.scale == "auto" else config.scale
    if scale == ("shared" if is_table else "quantile"):
        raise InputError(
            f"data.scale={scale} is not for {'tables' if is_table else 'arrays'}: use auto, standard or none"
        )
    bins = (0 if scale == "none" else automatic_bins(rows)) if config.bins == "auto" else config.bins
    settled = {
        "scale": scale,
        "bins": bins if is_table else 0,
        "scale_target": bool(config.scale_target and not source.labels),
    }
    return config.model_copy(update=settled)


def _fit(config: Data, dtype: str, source: Source, files: tuple[tuple[str, tuple[str, str]], ...]) -> Prepared:
    train = source.parts["train"]
    inputs: ArrayInputs | TableInputs
    if source.roles is None:
        inputs = ArrayInputs(*fit_scaling(train.x, config.scale))
    else:
        columns, bins = fit_columns(train.x, source.roles, config)
        if not columns:
            raise InputError("no column is left to learn from: each is constant, empty, an identifier or ignored")
        inputs, config = TableInputs(columns, source.habits), config.model_copy(update={"bins": bins})
    rows = sum(len(part.y) for part in source.parts.values())
    check_size(rows, inputs.width + max(len(source.labels), 1), np.dtype(dtype).itemsize, config, "once encoded,")
    scaling = ([], []) if source.labels else fit_scaling(train.y, "standard" if config.scale_target else "none")
    name = Path(str(config.path)).name if config.name == "file" else config.name
    return Prepared(
        name, config, source, Encoder(inputs, Target(source.target, source.labels, *scaling)), dict(files), dtype
    )


class Loader:
    """Reads each distinct source once, and fits each distinct encoding of it once."""

    def __init__(self) -> None:
        self._load, self._fit = cache(_load), cache(_fit)
        self._distinct: dict[tuple[Data, str], Prepared] = {}

    def prepare(self, config: Data, dtype: str) -> Prepared:
        if config.name == "fashion_mnist":
            config = config.model_copy(update={"path": str(arrays.fashion_folder(config.path))})
        plain = {key: Data.model_fields[key].default for key in _ENCODING}
        source, files = self._load(
            config.model_copy(update=plain | ({"scale": "none"} if config.scale == "none" else {}))
        )
        prepared = self._fit(_settled(config, source), dtype, source, tuple(files.items()))
        return self._distinct.setdefault((prepared.config, dtype), prepared)  # two numbers of bins may meet one budget

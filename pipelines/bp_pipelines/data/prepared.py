"""From a data config to split rows with an encoder fitted on the training part."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bp.arrays import HostArray
from bp.problem import Dataset, Rows
from bp_pipelines.config.schema import Data
from bp_pipelines.data import arrays, split
from bp_pipelines.data.arrays import Arrays
from bp_pipelines.data.scaling import fit_scaling
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.model.encoder import ArrayInputs, Encoder, Target
from bp_pipelines.storage import file_sha256

MAX_AUTO_CLASSES = 20


@dataclass(frozen=True, eq=False)
class Prepared:
    name: str
    parts: dict[str, Arrays]  # train, valid and test; y holds class numbers, or numbers in the user's units
    encoder: Encoder
    files: dict[str, str]  # the SHA-256 of each file that was read, by its role
    dtype: str

    def rows(self, part: str) -> Rows:
        raw = self.parts[part]
        return Rows(self.encoder.inputs.encode(raw.x, self.dtype), self.encoder.target.encode(raw.y))

    def dataset(self) -> Dataset:
        target = self.encoder.target
        return Dataset(self.rows("train"), self.rows("valid"), len(target.labels), tuple(target.scale))


def existing(path: str | Path) -> Path:
    path = Path(path)
    if not path.exists():
        near = suggest(path.name, [each.name for each in path.parent.glob("*")])
        raise InputError(f"{path} does not exist" + (f": {near}" if near.endswith("?") else ""))
    return path


def _read(path: Path, target: str | None) -> Arrays:
    if path.suffix == ".npz":
        return arrays.read_npz(path)
    try:
        names = path.read_text("utf-8-sig").partition("\n")[0].strip().split(",")
        table = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a numeric CSV file: {error}") from None
    if target not in names:
        raise InputError(f"--target must name a column: {suggest(target, names)}")
    return Arrays(np.delete(table, names.index(target), axis=1), table[:, names.index(target)])


def _load(config: Data) -> tuple[dict[str, Arrays], dict[str, Path]]:
    files: dict[str, Path] = {}
    if config.name in ("xor", "digits"):
        parts = {"train": arrays.xor() if config.name == "xor" else arrays.digits()}
    else:
        path = arrays.fashion_folder(config.path) if config.name == "fashion_mnist" else existing(str(config.path))
        if path.is_dir():
            pairs = {"train": arrays.idx_files(path, "train"), "test": arrays.idx_files(path, "t10k")}
            parts = {part: arrays.read_idx(*pair) for part, pair in pairs.items() if pair}
            files = {file.name: file for pair in pairs.values() for file in pair}
        else:
            parts, files = {"train": _read(path, config.target)}, {"path": path}
    for part, given in (("valid", config.valid_path), ("test", config.test_path)):
        if given:
            files[f"{part}_path"] = existing(given)
            parts[part] = _read(Path(given), config.target)
    return parts, files


def _is_classes(y: HostArray, task: str) -> bool:
    if task != "auto":
        return task == "classification"
    if y.ndim == 2 or y.dtype.kind in "bU":
        return y.ndim == 1
    return bool((y == np.rint(y)).all()) and len(np.unique(y)) <= MAX_AUTO_CLASSES


def prepare(config: Data, dtype: str) -> Prepared:
    parts, files = _load(config)
    whole = parts["train"]
    if _is_classes(whole.y, config.task):
        labels = np.unique(whole.y)
        parts = {name: Arrays(part.x, np.searchsorted(labels, part.y)) for name, part in parts.items()}
    else:
        labels = np.array([])
        parts = {name: Arrays(part.x, part.y.reshape(len(part.y), -1).astype(float)) for name, part in parts.items()}
    whole = parts.pop("train")
    strata = whole.y if labels.size else np.zeros(len(whole.y))
    fractions = (0 if "valid" in parts else config.valid_fraction), (0 if "test" in parts else config.test_fraction)
    for name, rows in zip(("train", "valid", "test"), split.stratified(strata, *fractions, config.seed), strict=True):
        parts.setdefault(name, Arrays(whole.x[rows], whole.y[rows]))
    train = parts["train"]
    scaling = ([], []) if labels.size else fit_scaling(train.y, "standard" if config.scale_target else "none")
    encoder = Encoder(ArrayInputs(*fit_scaling(train.x, config.scale)), Target("y", labels.tolist(), *scaling))
    name = Path(str(config.path)).name if config.name == "file" else config.name
    return Prepared(name, parts, encoder, {role: file_sha256(path) for role, path in files.items()}, dtype)

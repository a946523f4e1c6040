"""Loading arrays."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data import arrays
from bp_pipelines.data.arrays import Arrays
from bp_pipelines.data.source import Part, Source
from bp_pipelines.data.tables.guess_numbers import FileMarks
from bp_pipelines.data.targets import fit_target, renamed
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Cells

_FOR_TABLES = ("ignore", "categorical", "text", "numeric", "dates", "split_by_group", "weight")


def _read(config: Data, files: dict[str, Path]) -> dict[str, Arrays]:
    if config.name in ("xor", "digits"):
        read = {"train": arrays.xor() if config.name == "xor" else arrays.digits()}
    elif "path" in files:
        read = {"train": arrays.read_npz(files["path"])}
    else:
        pairs = {"train": "train", "test": "t10k"}
        read = {
            part: arrays.read_idx(files[f"{name}_images"], files[f"{name}_labels"])
            for part, name in pairs.items()
            if f"{name}_images" in files
        }
    return read | {
        part: arrays.read_npz(files[f"{part}_path"]) for part in ("valid", "test") if f"{part}_path" in files
    }


def target_cells(y: HostArray, source: str, config: Data) -> Cells:
    values = pa.array(y.astype(np.float64 if y.dtype.kind == "f" else y.dtype.newbyteorder("=")))
    return renamed(Cells(values, "y", source, np.arange(len(y))), config)


def load(config: Data, files: dict[str, Path]) -> Source:
    if keys := [key for key in _FOR_TABLES if getattr(config, key)] + (["split_by_time"] if config.time_column else []):
        raise InputError(f"data.{keys[0]} is for tables, and this data is arrays")
    if config.target not in (None, "y"):
        raise InputError(f"arrays have no column {config.target}: their target is y, so leave --target out")
    read = _read(config, files)
    x, y = read["train"].x, read["train"].y
    if y.ndim == 2 and (config.task == "classification" or y.dtype.kind == "U"):
        raise InputError("a y of several columns must be numbers to regress on: give one label for each row instead")
    reader = fit_target(target_cells(y, "the arrays", config), config, FileMarks()) if y.ndim == 1 else None
    parts = {}
    for name, part in read.items():
        if (part.x.shape[1:], part.y.shape[1:]) != (x.shape[1:], y.shape[1:]):
            raise InputError(
                f"the {name} arrays are shaped {part.x.shape} and {part.y.shape}, "
                f"unlike the training ones, {x.shape} and {y.shape}"
            )
        if reader:
            present, targets = reader.read(target_cells(part.y, f"the {name} arrays", config))
            parts[name] = Part(part.x if present.all() else part.x[present], targets)
        else:
            parts[name] = Part(part.x, part.y.astype(np.float64))
    main = parts.pop("train")
    return Source(main, parts, ["y"], reader.labels if reader else [])

"""From a data config to prepared data. Whatever a job has already decided is loaded, and not worked out again."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.config.defaults import DEFAULTS, Defaults
from bp_pipelines.config.schema import Data
from bp_pipelines.data import array_source, arrays, split
from bp_pipelines.data.decisions import Decisions, key_of
from bp_pipelines.data.prepared import DataFacts, Files, Prepared
from bp_pipelines.data.scaling import fit_scaling
from bp_pipelines.data.source import Part, Source, check_size, existing
from bp_pipelines.data.tables import fitting, table_source
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import ArrayInputs, Encoder, TableInputs, Target
from bp_pipelines.storage import file_sha256

# Only the latest few stay in memory, so that a sweep over many files or splits needs no more than one over a few.
_SOURCES_HELD, _PREPARED_HELD = 2, 4


def data_files(config: Data) -> dict[str, Path]:
    """Every file that this config reads, by its role."""
    files = {}
    if config.name == "digits":
        files["digits"] = arrays.digits_file()
    elif config.name != "xor":
        path = existing(str(config.path))
        files = arrays.idx_files(path) if path.is_dir() else {"path": path}
    return files | {key: existing(path) for key in ("valid_path", "test_path") if (path := getattr(config, key))}


def _settled(config: Data, source: Source, rows: int, defaults: Defaults) -> Data:
    is_table = source.roles is not None
    scale = (defaults.table_scale if is_table else defaults.array_scale) if config.scale == "auto" else config.scale
    if scale == ("shared" if is_table else "quantile"):
        raise InputError(
            f"data.scale={scale} is not for {'tables' if is_table else 'arrays'}: use auto, standard or none"
        )
    bins = (0 if scale == "none" else fitting.automatic_bins(rows, defaults)) if config.bins == "auto" else config.bins
    settled = {
        "scale": scale,
        "bins": bins if is_table else 0,
        "scale_target": bool(config.scale_target and not source.labels),
    }
    return config.model_copy(update=settled)


def _fit(config: Data, source: Source, train: Part, defaults: Defaults) -> Encoder:
    inputs: ArrayInputs | TableInputs
    if source.roles is None:
        inputs = ArrayInputs(*fit_scaling(train.x, config.scale))
    elif columns := fitting.fit_columns(train.x, fitting.useful_roles(source, train.x, config), config, defaults):
        inputs = TableInputs(columns, source.habits)
    else:
        raise InputError("no column is left to learn from: each is constant, empty, an identifier or ignored")
    scaling = ([], []) if source.labels else fit_scaling(train.y, "standard" if config.scale_target else "none")
    return Encoder(inputs, Target(source.target, source.labels, *scaling))


class Loader:
    def __init__(self, defaults: Defaults = DEFAULTS, decisions: Decisions | None = None) -> None:
        self._defaults, self._decisions = defaults, decisions or Decisions()
        self._sources: dict[tuple[str, float], tuple[Source, Files]] = {}  # the latest used is last
        self._hashes: dict[str, str] = {}
        self.prepare = lru_cache(_PREPARED_HELD)(self._prepare)
        self.facts = cache(self._facts)

    def _facts(self, config: Data, dtype: str) -> DataFacts:
        return self.prepare(config, dtype).facts()

    def _prepare(self, config: Data, dtype: str) -> Prepared:
        if config.name == "fashion_mnist":
            config = config.model_copy(update={"path": str(arrays.fashion_folder(config.path))})
        source, files = self._source(config)
        stored = self._decisions.once("split", config, lambda: split.to_json(split.membership(source, config)))
        membership = split.from_json(stored)
        if len(membership) != len(source.main.y):
            raise InputError(
                f"{config.path} was read as {len(membership):,} rows when this was started, and is now read as "
                f"{len(source.main.y):,}: start it again"
            )
        config, encoder = self._encoder(config, source, split.rows_of(membership, "train"))
        name = Path(str(config.path)).name if config.name == "file" else config.name
        data = Prepared(name, config, source, membership, encoder, files, dtype)
        rows, width = sum(map(data.count, split.PARTS)), encoder.inputs.width + max(len(source.labels), 1)
        check_size(rows, width, np.dtype(dtype).itemsize, config, "once encoded,")
        return data

    def _source(self, config: Data) -> tuple[Source, Files]:
        """A file is parsed once for all its splits and encodings."""
        key = key_of("reading", config), config.max_gigabytes
        held = self._sources.pop(key, None)
        while len(self._sources) >= _SOURCES_HELD:
            del self._sources[next(iter(self._sources))]
        self._sources[key] = held or self._read(config)
        return self._sources[key]

    def _read(self, config: Data) -> tuple[Source, Files]:
        paths = data_files(config)
        files = {role: (str(path), file_sha256(path)) for role, path in paths.items()}
        for path, digest in files.values():
            if self._hashes.setdefault(path, digest) != digest:
                raise InputError(f"the data has changed: {path} is not what it was when this job first read it")
        if "path" not in paths or paths["path"].suffix.lower() == ".npz":
            return array_source.load(config, paths), files
        stored = self._decisions.find("reading", config)
        source = table_source.load(config, paths, stored)
        if source.reading and source.reading != stored:
            self._decisions.keep("reading", config, source.reading)
        return source, files

    def _encoder(self, config: Data, source: Source, training_rows: HostArray) -> tuple[Data, Encoder]:
        """Also the config, settled."""
        config = _settled(config, source, len(training_rows), self._defaults)
        if stored := self._decisions.find("encoder", config):
            return config, Encoder.from_json(stored)
        train = source.main.take(training_rows)
        if source.roles is not None:
            bins = fitting.allowed_bins(train.x, fitting.useful_roles(source, train.x, config), config, self._defaults)
            config = config.model_copy(update={"bins": bins})
        stored = self._decisions.once("encoder", config, lambda: _fit(config, source, train, self._defaults).to_json())
        return config, Encoder.from_json(stored)

"""From a data config to prepared data. Whatever a job has already decided is loaded, and not worked out again."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from bp.arrays import HostArray
from bp.targets import Target
from bp_pipelines.config.defaults import DEFAULTS, Defaults
from bp_pipelines.config.schema import Data, holds_arrays
from bp_pipelines.data import amounts, array_source, arrays, split
from bp_pipelines.data.decisions import Decisions, key_of
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.prepared import DataFacts, Files, Prepared
from bp_pipelines.data.scaling import fit_scaling, have_one_range
from bp_pipelines.data.source import Source, check_size, existing
from bp_pipelines.data.split import Split
from bp_pipelines.data.splitting import Splitter
from bp_pipelines.data.tables import fitting, table_source
from bp_pipelines.data.tables.frames import Held
from bp_pipelines.data.tables.named import named_column
from bp_pipelines.data.tables.reading import Reading
from bp_pipelines.data.targets import positive_class
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import ArrayInputs, Encoder, TableInputs
from bp_pipelines.inference.meaning import loosely
from bp_pipelines.serial import from_json, to_json
from bp_pipelines.storage import Json, file_sha256

# Only the latest few stay in memory, so that a sweep over many files or splits needs no more than one over a few.
_SOURCES_HELD, _PREPARED_HELD = 2, 4
_FEWEST_NEW_ROWS = 20


def data_files(config: Data) -> dict[str, Path]:
    """Every file that this config reads, by its role."""
    files = {}
    if config.name == "digits":
        files["digits"] = arrays.digits_file()
    elif config.name != "xor":
        path = existing(str(config.path))
        files = arrays.idx_files(path) if path.is_dir() and holds_arrays(config) else {"path": path}
    return files | {key: existing(path) for key in ("valid_path", "test_path") if (path := getattr(config, key))}


def _trend(config: Data, source: Source) -> tuple[str, ...]:
    """It is the planner that tries whether `auto` should be any columns."""
    meanings, names = source.reading.used if source.reading else {}, () if config.trend == "auto" else config.trend
    header = list(source.reading.columns or {}) if source.reading else []
    found = [named_column(name, header, "data.trend", source.main.file) for name in names]
    if refused := [name for name in found if name not in meanings or meanings[name].has_levels]:
        raise InputError(f"data.trend is for inputs that are numbers or dates, and {refused[0]} is not one")
    return tuple(found)


def _settled(config: Data, source: Source, rows: HostArray, defaults: Defaults) -> Data:
    is_table = source.reading is not None
    if (scale := config.scale) == "auto":
        scale = defaults.table_scale if is_table else defaults.array_scale
        if not is_table and defaults.scale_of_alike_arrays and have_one_range(source.main.x, rows):
            scale = defaults.scale_of_alike_arrays
    if scale in (("shared", "guarded") if is_table else ("quantile",)):
        raise InputError(
            f"data.scale={scale} is not for {'tables' if is_table else 'arrays'}: use auto, standard or none"
        )
    looks_up = is_table and config.lookup is not False and defaults.fewest_looked_up is not None
    if config.scale_target == "log" and source.labels:
        raise InputError(
            "data.scale_target=log is for a numeric target: if these classes are amounts, add data.task=regression"
        )
    scale_target = "log" if config.scale_target == "log" else bool(config.scale_target and not source.labels)
    settled = {"scale": scale, "lookup": looks_up, "scale_target": scale_target, "trend": _trend(config, source)}
    config, bins = config.model_copy(update=settled), 0
    if source.reading is not None:
        bins = fitting.settle_bins(
            source.main.x, rows, source.reading.columns or {}, bool(source.labels), config, defaults
        )
    return config.model_copy(update={"bins": bins})


def _fit_target(config: Data, source: Source, rows: HostArray) -> Target:
    if source.labels:
        return Target(source.target, source.labels, [], [])
    shift = amounts.log_shift(source) if config.scale_target == "log" else None
    unscaled = Target(source.target, [], [0.0], [1.0], source.targets if len(source.targets) > 1 else [], shift)
    offset, scale = fit_scaling(unscaled.encode(source.main.y[rows]), "standard" if config.scale_target else "none")
    return replace(unscaled, offset=offset, scale=scale)


def _fit(config: Data, source: Source, made: Split, defaults: Defaults) -> Encoder:
    inputs: ArrayInputs | TableInputs
    x, rows = source.main.x, split.rows_of(made.membership, "train")
    earliest = made.earliest_rows(rolls=bool(config.time_column))
    if source.reading is None:
        inputs = ArrayInputs(*fit_scaling(x[rows], config.scale))
    elif columns := fitting.fit_columns(x, rows, earliest, source.reading.columns or {}, config, defaults):
        assert source.reading.main
        layout = source.reading.main.layout
        positions = [] if layout.has_header else layout.column_names
        used, loose = {each.name for each in columns}, {loosely(each.name) for each in columns}
        inputs = TableInputs(
            columns,
            layout.legacy_encoding,
            positions,
            defaults.fewest_looked_up if config.lookup else None,
            next(iter(source.reading.weight), None),
            [name for name in layout.column_names if name not in used and loosely(name) in loose],
        )
    else:
        raise InputError("no column is left to learn from: each is constant, empty, an identifier or ignored")
    return Encoder(inputs, _fit_target(config, source, rows))


class Loader:
    def __init__(
        self,
        defaults: Defaults = DEFAULTS,
        decisions: Decisions | None = None,
        inherited: Inherited | None = None,
        held: Held | None = None,
    ) -> None:
        """A table that is `held` is read in place of data.path."""
        self._defaults, self._decisions = defaults, decisions or Decisions()
        self._inherited, self._held = inherited, held
        self._sources: dict[tuple[str, float], tuple[Source, Files]] = {}  # the latest used is last
        self._hashes: dict[str, str] = {}
        self.prepare = lru_cache(_PREPARED_HELD)(self._prepare)
        self.facts = cache(self._facts)

    def _facts(self, config: Data, dtype: str) -> DataFacts:
        return self.prepare(config, dtype).facts()

    def _prepare(self, config: Data, dtype: str) -> Prepared:
        if config.name == "fashion_mnist":
            config = config.model_copy(update={"path": str(arrays.fashion_folder(config.path))})
        source, files = self.source(config)
        splitter = Splitter(source, config, self._defaults).settled()
        made = Split.from_json(self._decisions.once("split", splitter.config, lambda: self._split(splitter).to_json()))
        if len(made.membership) != len(source.main.y):
            raise InputError(
                f"{config.path} was read as {len(made.membership):,} rows when this was started, and is now read as "
                f"{len(source.main.y):,}: start it again"
            )
        config, encoder = self._encoder(splitter.config, source, made)
        y = source.main.y[split.rows_of(made.membership, "train")]
        config = config.model_copy(update={"positive": positive_class(source.labels, y, config.positive)})
        name = Path(str(config.path)).name if config.name == "file" else config.name
        if encoder.target.labels != source.labels:
            raise InputError(
                f"the bp that stored this misread {name}: it took the classes for {encoder.target.labels[:8]}, "
                f"and they are {source.labels[:8]}. Train it anew"
            )
        decided = self._inherited, self._decisions.ids(config), self._refit_decisions
        data = Prepared(name, config, source, splitter, made, encoder, files, dtype, *decided)
        rows, width = sum(map(data.count, split.PARTS)), data.cells + max(len(source.labels), 1)
        check_size(rows, width, np.dtype(dtype).itemsize, config, "once encoded,")
        return data

    def _split(self, splitter: Splitter) -> Split:
        """Rows that the run in model.init_from has learnt are not held out, if enough others can be."""
        usual, earlier = splitter.split(), self._inherited
        if earlier is None or earlier.learnt is None or usual.digest() == earlier.split:
            return usual
        is_learnt = earlier.learnt.among(earlier.encoder, splitter.source.main)
        if is_learnt.any() and np.count_nonzero(~is_learnt) >= _FEWEST_NEW_ROWS:
            with suppress(InputError):  # they may be too few groups or dates for the folds
                return splitter.split(is_learnt)
        return usual

    def _refit_decisions(self, config: Data, splitter: Splitter, are_kept: bool) -> tuple[Encoder, Split]:
        """`config` is the trial's own. The encoder is fitted on all of the splitter's rows."""

        def decide() -> Json:
            source, everything = splitter.source, Split(np.zeros(len(splitter.source.main.y), np.uint8))
            encoder = self._inherited.encoder if self._inherited else _fit(config, source, everything, self._defaults)
            return {"encoder": to_json(encoder), "split": splitter.split().to_json()}

        decided = self._decisions.once("refit", config, decide) if are_kept else decide()
        return from_json(Encoder, decided["encoder"]), Split.from_json(decided["split"])

    def misread_columns(self, config: Data) -> list[str]:
        """Those whose stored encoding is not what their rows give today, since the bp that fitted it misread them."""
        if self._inherited:
            return []
        data = self.prepare(config, "float32")
        stored, again = data.encoder, _fit(data.config, data.source, data.split, self._defaults)
        differing = [] if stored.target == again.target else [stored.target.name]
        if isinstance(stored.inputs, TableInputs) and isinstance(again.inputs, TableInputs):
            features = {column.name: column.features for column in again.inputs.columns}
            differing += [
                column.name for column in stored.inputs.columns if column.features != features.get(column.name)
            ]
        return differing

    def source(self, config: Data) -> tuple[Source, Files]:
        """A file is parsed once for all its splits and encodings."""
        key = key_of("reading", config), config.max_gigabytes
        held = self._sources.pop(key, None)
        if held and config.time_column and config.time_column not in held[0].keys.times:
            held = None
        while len(self._sources) >= _SOURCES_HELD:
            del self._sources[next(iter(self._sources))]
        self._sources[key] = held or self._read(config)
        return self._sources[key]

    def _read(self, config: Data) -> tuple[Source, Files]:
        if self._held:
            return table_source.load(config, {"path": self._held}, Reading(), self._defaults), {}
        paths = data_files(config)
        with ThreadPoolExecutor(1) as beside:
            digests = beside.map(file_sha256, paths.values())
            source = self._load(config, paths)
            source = self._inherited.fitted(source) if self._inherited else source
            files = {role: (str(path), digest) for (role, path), digest in zip(paths.items(), digests, strict=True)}
        for path, digest in files.values():
            if self._hashes.setdefault(path, digest) != digest:
                raise InputError(f"the data has changed: {path} is not what it was when this job first read it")
        return source, files

    def _load(self, config: Data, paths: dict[str, Path]) -> Source:
        if holds_arrays(config):
            return array_source.load(config, paths)
        stored = self._decisions.find("reading", config)
        known = from_json(Reading, stored) if stored else self._inherited.reading if self._inherited else Reading()
        source = table_source.load(config, paths, known, self._defaults)
        if source.reading and known.main is None:
            self._decisions.keep("reading", config, to_json(source.reading))
        return source

    def _encoder(self, config: Data, source: Source, made: Split) -> tuple[Data, Encoder]:
        """Also the config, settled."""
        if not self._inherited:
            config = _settled(config, source, split.rows_of(made.membership, "train"), self._defaults)
        stored = self._decisions.once("encoder", config, lambda: to_json(self._new_encoder(config, source, made)))
        return config, from_json(Encoder, stored)

    def _new_encoder(self, config: Data, source: Source, made: Split) -> Encoder:
        if config.scale_target == "log":
            shift = self._inherited.encoder.target.log_shift if self._inherited else amounts.log_shift(source)
            amounts.check_logarithms(source, shift or 0, bool(self._inherited))
        elif self._defaults.outlier_gap and config.missing != ():
            amounts.refuse_outliers(source, self._defaults.outlier_gap)
        return self._inherited.encoder if self._inherited else _fit(config, source, made, self._defaults)

"""Loading a table: finding its rows, and deciding what each column means, or loading what was decided before."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.defaults import DEFAULTS, Defaults
from bp_pipelines.config.schema import Data
from bp_pipelines.data import targets
from bp_pipelines.data.source import Examples, Part, Source, SplitKeys
from bp_pipelines.data.tables import dialect, guessing, row_weights, split_keys
from bp_pipelines.data.tables.frames import Origin
from bp_pipelines.data.tables.layout import find_layout
from bp_pipelines.data.tables.named import IGNORED, WEIGHT, given_meanings, key_that_gives, named_column
from bp_pipelines.data.tables.open_file import OpenFile, counted_rows, leave_out_other_rows, open_file
from bp_pipelines.data.tables.reader import explained
from bp_pipelines.data.tables.reading import FileReading, Reading
from bp_pipelines.data.targets import TargetReader
from bp_pipelines.errors import InputError
from bp_pipelines.inference import columns
from bp_pipelines.inference.cells import NUMBER_MARK, Cells, as_text
from bp_pipelines.inference.columns import Columns, find_columns
from bp_pipelines.inference.meaning import MISSING, Meaning, loosely
from bp_pipelines.machine import cores

_ROWS_FOR_THREADS = 20_000  # on shorter columns, threads mostly wait for each other
_EXAMPLE_ROWS = 10


def _keep_labelled_rows(
    file: OpenFile, readers: list[TargetReader], config: Data, meanings: Mapping[str, Meaning]
) -> HostArray:
    """Returns their targets. `meanings` has those that this file writes in its own way."""
    read = [each.read(targets.renamed(file.cells[each.name], config), meanings.get(each.name)) for each in readers]
    complete = np.logical_and.reduce([present for present, _ in read])
    if not complete.all():
        lacking = " or no ".join(
            each.name for each, (present, _) in zip(readers, read, strict=True) if not present.all()
        )
        file.notes.append(
            f"left out {counted_rows(int((~complete).sum()))} of {file.table.path.name} with no {lacking}"
        )
    if not complete.any():
        raise InputError(f"no row of {file.table.path.name} has {' and '.join(each.name for each in readers)}")
    file.keep_rows(complete)
    return np.hstack([y[complete[present]] for present, y in read])


def _each_column(file: OpenFile, understand: Callable[[Cells], guessing.Understood]) -> dict[str, guessing.Understood]:
    def take(name: str) -> guessing.Understood:
        return understand(file.cells.pop(name))

    names = list(file.cells)
    if not names or len(file.cells[names[0]]) < _ROWS_FOR_THREADS:
        return {name: take(name) for name in names}
    with ThreadPoolExecutor(min(8, cores())) as threads:
        return dict(zip(names, threads.map(take, names), strict=True))


def _drop_counters(
    found: dict[str, guessing.Understood], file: OpenFile, given: dict[str, Meaning], by_name: bool
) -> None:
    layout = file.table.layout
    written = dict(zip(layout.column_names, map(str.strip, layout.names), strict=True)) if layout.has_header else {}
    counters = {
        name: guessing.dropped("row counter")
        for name, (meaning, values) in found.items()
        if meaning.kind == "number" and name not in given and isinstance(values, np.ndarray)
        if guessing.counts_rows(written.get(name), values, meaning, file.rows_read, by_name)
    }
    if len(counters) < sum(values is not None for _, values in found.values()):  # else they must be meant as inputs
        found |= {name: (meaning, None) for name, meaning in counters.items()}


def _guess_columns(
    file: OpenFile, config: Data, given: dict[str, Meaning], defaults: Defaults
) -> dict[str, guessing.Understood]:
    """A column that is declared to be categorical is never taken for numbers."""
    is_loose = defaults.guesses_loosely
    declared = set() if is_loose else set(file.table.layout.categories)

    def understand(cells: Cells) -> guessing.Understood:
        asked = guessing.dropped("identifier") if cells.name in file.identifiers else given.get(cells.name)
        if asked is None and cells.name in declared and guessing.is_mostly_numbers(cells):
            asked = Meaning("category")
        meaning, values = guessing.understand(cells, config, file.marks, asked, defaults.reads_text)
        if is_loose and meaning.kind == "category":
            meaning = Meaning("category", meaning.also_missing, levels="loose")
            values = columns.read_levels(cells, meaning)
        return meaning, values

    found = _each_column(file, understand)
    if config.split_by_time == "auto" and not config.split_by_group:
        file.notes += split_keys.about_dates_as_numbers(found)
    if config.scale != "none":
        _drop_counters(found, file, given, by_name=not is_loose)
    return found


def _leave_out_weightless_rows(file: OpenFile, weight: dict[str, Meaning]) -> None:
    """They count as no rows at all, so they must not shape the classes, the scales or the split either."""
    for name, meaning in weight.items():
        is_weightless = columns.read_floats(file.cells[name], meaning) == 0
        if is_weightless.all():
            raise InputError(f"data.weight: {name} is 0 in every row of {file.table.path.name}")
        file.leave_out(file.cells[name].rows[is_weightless].tolist(), "a weight of 0")


def _weights(file: OpenFile, weight: dict[str, Meaning]) -> HostArray | None:
    return next((row_weights.read(file.cells[name], meaning) for name, meaning in weight.items()), None)


def _example(cells: Cells) -> str:
    first = cells.values[:_EXAMPLE_ROWS].to_pylist()
    texts = (f"{each:.15g}" if isinstance(each, float) else as_text(each).removeprefix(NUMBER_MARK) for each in first)
    return next((text[:30] for text in map(str.strip, texts) if text not in MISSING), "")


def _take_out_labels(file: OpenFile, names: list[str], y: HostArray, weights: HostArray | None) -> Part:
    """The file's part, as yet without its inputs. These columns are taken out of the file."""
    numbers = file.cells[names[0]].rows
    file.cells = {name: cells for name, cells in file.cells.items() if name not in names}
    examples = Examples({name: _example(cells) for name, cells in file.cells.items()}, file.table.accented)
    return Part(None, y, file.notes, weights, file.table.path.name, numbers, examples)


def _with_inputs(part: Part, found: dict[str, guessing.Understood]) -> Part:
    by_name = {name: values for name, (_, values) in found.items() if values is not None}
    return replace(part, x=Columns(by_name, len(part.y)))


def _read_as(meanings: dict[str, Meaning]) -> Callable[[Cells], guessing.Understood]:
    def understand(cells: Cells) -> guessing.Understood:
        meaning = meanings.get(cells.name) or guessing.dropped("the earlier run did not use it")
        return meaning, None if meaning.kind == "dropped" else columns.read(cells, meaning)

    return understand


def _go_by_known_names(file: OpenFile, names: list[str], twins: list[str]) -> None:
    """The file's own may differ from these in case and spacing."""
    written = list(file.cells)
    places = find_columns(names, written, file.table.path.name, twins)
    known = {written[place]: name for name, place in places.items()}
    file.cells = {known.get(name, name): replace(each, name=known.get(name, name)) for name, each in file.cells.items()}


def _in_own_dialect(known: Reading, file: OpenFile, config: Data) -> Reading:
    meanings = known.used | {each.name: each.meaning for each in known.targets}
    adapted, notes = dialect.adapt(meanings, lambda: [file.cells], config, file.table.path.name)
    file.notes += notes
    readers = [replace(each, meaning=adapted[each.name]) for each in known.targets]
    return known.with_targets(readers, columns={name: adapted[name] for name in known.used})


def _check_same_targets(names: list[str], known: Reading) -> None:
    theirs = [each.name for each in known.targets]
    if list(map(loosely, names)) != list(map(loosely, theirs)):
        raise InputError(f"the run in model.init_from predicts {', '.join(theirs)}, and not {', '.join(names)}")


def _check_same_kinds(config: Data, given: dict[str, Meaning], known: Reading) -> None:
    """The weights of the run in model.init_from hold only for its own inputs and its own task."""
    theirs = {loosely(name): meaning.kind for name, meaning in known.used.items()}
    for name, meaning in given.items():
        if theirs.get(loosely(name), "dropped") != meaning.kind:
            has = f"has it as a {theirs[loosely(name)]}" if loosely(name) in theirs else "does not use it"
            raise InputError(
                f"{key_that_gives(meaning)} names {name}, but the run in model.init_from {has}, "
                "and its inputs cannot change.\nLeave one of the two keys out"
            )
    task = "classification" if known.targets[0].labels else "regression"
    if config.task not in ("auto", task):
        raise InputError(f"the run in model.init_from is a {task}, so leave data.task={config.task} out")


def _needed_only_in_part(
    header: list[str], targets: list[str], given: dict[str, Meaning], known: Reading
) -> tuple[set[str], set[str]]:
    """The columns that are known to be no inputs, and those that a guess may drop. No split can go by any of them."""
    free = {name for name in header if not guessing.NAMED_AS_ID.search(name)} - set(targets)
    if known.columns is None:
        return {name for name in free if given.get(name) == IGNORED}, free - given.keys()
    used = set(map(loosely, known.used))
    return {name for name in free if loosely(name) not in used and given.get(name, IGNORED) == IGNORED}, set()


def _load_main(path: Origin, config: Data, known: Reading, defaults: Defaults) -> tuple[Reading, Part, SplitKeys]:
    wanted = config.targets
    with explained(path):
        layout = known.main.layout if known.main else find_layout(path, config, wanted, None if wanted else True)
    header = layout.column_names
    names = list(dict.fromkeys(named_column(each, header, "--target", path.name) for each in wanted or [None]))
    given = given_meanings(config, header, names, path.name)
    if known.is_inherited:
        _check_same_targets(names, known)
        _check_same_kinds(config, given, known)
    may_be_numbers = {each for each, meaning in known.used.items() if meaning.kind == "number"} or set(header)
    may_convert = () if known.is_inherited else may_be_numbers - {*names, *given}
    unused, may_drop = _needed_only_in_part(header, names, given, known)
    file = open_file(path, config, layout, header, may_convert, unused=unused, may_drop=may_drop)
    main = leave_out_other_rows(file, names[0], known.main)
    for cells in file.cells.values():
        if given.get(cells.name) != IGNORED:
            file.table.check_formulas(cells)
    weighing = [file.cells[each] for each, meaning in given.items() if meaning == WEIGHT]
    weight = known.weight or {cells.name: row_weights.guess_meaning(cells, config, file.marks) for cells in weighing}
    _leave_out_weightless_rows(file, weight)
    if known.columns is not None:
        names = [each.name for each in known.targets] or names
        _go_by_known_names(file, [*known.used, *names], known.twins)
        known = _in_own_dialect(known, file, config) if known.is_inherited else known
    told = config.model_copy(update={"task": known.task, "missing": config.missing or ()}) if known.task else config
    if told.task == "auto" and len(names) == 1 and names[0] in layout.categories:
        told = config.model_copy(update={"task": "classification"})
    readers = known.targets or targets.fit_targets([file.cells[name] for name in names], told, file.marks)
    y = _keep_labelled_rows(file, readers, config, {})
    keys = split_keys.from_cells(file, config, given | known.used, {*names, *weight})
    part = _take_out_labels(file, names, y, _weights(file, weight))
    if known.columns is None:
        found = _guess_columns(file, config, given, defaults)
        if config.missing is None:
            numbers = [(np.asarray(values), each) for each, values in found.values() if each.kind == "number"]
            amounts = [] if readers[0].labels else [(y[:, at], each.meaning) for at, each in enumerate(readers)]
            guessing.check_for_stand_ins(numbers, amounts, path.name)
    else:
        found = _each_column(file, _read_as(known.columns))
    meanings = {name: meaning for name, (meaning, _) in found.items()}
    reading = known.with_targets(readers, main=main, columns=meanings, weight=weight, is_inherited=False)
    return reading, _with_inputs(part, found), split_keys.with_order(keys, found)


def load_other(
    path: Origin, config: Data, reading: Reading, known: FileReading | None = None, may_lack_weights: bool = False
) -> tuple[FileReading, Part]:
    """A validation or test file is read like a file to predict, by the main file's meanings."""
    assert reading.main
    usual, readers = reading.main.layout, reading.targets
    meanings = reading.used | {each.name: each.meaning for each in readers}
    with explained(path):
        how = list(meanings), usual.has_header, usual.legacy_encoding
        layout = known.layout if known else find_layout(path, config, *how)
    if not usual.has_header and len(layout.names) != len(usual.names):
        raise InputError(f"{path.name} has {len(layout.names)} columns, and the training file has {len(usual.names)}")
    weighing = [name for name in reading.weight if loosely(name) in map(loosely, layout.column_names)]
    if reading.weight and not weighing and not may_lack_weights:
        raise InputError(
            f"{path.name} has no column {min(reading.weight)}, and data.weight weighs its rows' scores too"
        )
    meanings |= {name: reading.weight[name] for name in weighing}
    file = open_file(path, config, layout, list(meanings), twins=[*usual.column_names, *reading.twins])
    for cells in file.cells.values():
        file.table.check_formulas(cells)
    found = leave_out_other_rows(file, readers[0].name, known)
    adapted, notes = (
        (meanings | known.columns, []) if known else dialect.adapt(meanings, lambda: [file.cells], config, path.name)
    )
    found = replace(found, columns={name: each for name, each in adapted.items() if each != meanings[name]})
    weight = {name: adapted[name] for name in weighing}
    _leave_out_weightless_rows(file, weight)
    y = _keep_labelled_rows(file, readers, config, adapted)
    file.notes += notes
    part = _take_out_labels(file, [*(each.name for each in readers), *weight], y, _weights(file, weight))
    return found, _with_inputs(part, _each_column(file, _read_as(adapted)))


def load(config: Data, files: Mapping[str, Origin], known: Reading, defaults: Defaults = DEFAULTS) -> Source:
    """`known` is how the job read these files before. Nothing that it holds is guessed again."""
    reading, main, keys = _load_main(files["path"], config, known, defaults)
    others = {}
    for part in ("valid", "test"):
        if path := files.get(f"{part}_path"):
            found, others[part] = load_other(path, config, reading, known.others.get(part))
            reading = replace(reading, others=reading.others | {part: found})
    pa.default_memory_pool().release_unused()  # the text is the largest thing that is ever held
    names, labels = [each.name for each in reading.targets], reading.targets[0].labels
    return Source(main, others, names, labels, keys, reading)

"""Writing a bundle. Its JSON is in today's format, and the same job always gives the same files."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from bp_pipelines.assessment import baselines
from bp_pipelines.data import learnt
from bp_pipelines.errors import InputError
from bp_pipelines.exporting.bundle import CONTENTS, CURVE, DATA, MEASURES, Contents, check_size
from bp_pipelines.exporting.weights import model_files
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.kept import Kept, Measures, Places
from bp_pipelines.records.spec import Record
from bp_pipelines.records.stored import FOLDS_ENCODER, STARTING_WEIGHTS, Stored
from bp_pipelines.serial import to_json
from bp_pipelines.storage import document, file_sha256, files_under, moved, replacing


def _model(stored: Stored) -> dict[str, bytes]:
    return model_files(Predictor.load(stored.document, stored.read))


def _record_of_a_trial(trial: Kept, measures: Measures | None) -> dict[str, bytes]:
    """All that a report or a reproduction needs of it."""
    stored, run = trial.stored, trial.stored.run
    names = ["run.json", *(() if "encoder.json" in run.lacks else ("data.json", "encoder.json"))]
    names += [FOLDS_ENCODER] * run.result.refitted + ["model.json"] * run.result.status.has_weights
    files = {name: document(stored.document(name)) for name in names} | {CURVE: json.dumps(trial.curve()).encode()}
    if run.config.model.init_from or run.config.model.init_weights:
        files[STARTING_WEIGHTS] = stored.read(STARTING_WEIGHTS)
    return files | ({MEASURES: document(to_json(measures))} if measures else {})


def _model_of_a_trial(stored: Stored) -> dict[str, bytes]:
    """With all that is needed to evaluate it."""
    files = _model(stored)
    if learnt.FILE_NAME not in stored.run.lacks:
        files[learnt.FILE_NAME] = stored.read(learnt.FILE_NAME)
    with suppress(InputError):  # only a winner has them
        files[baselines.FILE_NAME] = stored.read(baselines.FILE_NAME)
    return files


def _data(record: Record, places: Places) -> Iterator[tuple[str, str, dict[str, Path]]]:
    """For each path in the configs: the name that stands for it, and the files that were read there, by their names."""
    configs = [each.data for each in record.configs().values()]
    paths = dict.fromkeys(path for each in configs for path in (each.path, each.valid_path, each.test_path) if path)
    for number, path in enumerate(paths):
        name, now = f"{DATA}{number}/{Path(path).name}", Path(moved(path, places))
        read = [Path(moved(each, places)) for each in record.outline.inputs if Path(each).is_relative_to(path)]
        files = [file for each in read for file in files_under(each)]
        yield path, name, {Path(name, file.relative_to(now)).as_posix(): file for file in files}


class _Writer:
    def __init__(self, archive: ZipFile) -> None:
        self._archive, self._members = archive, dict[str, str]()  # by their hashes
        self.contents = Contents({}, {}, {}, {})

    def add(self, folder: str, files: Mapping[str, bytes | Path]) -> None:
        for name, file in files.items():
            digest = file_sha256(file) if isinstance(file, Path) else hashlib.sha256(file).hexdigest()
            if digest not in self._members:
                self.write(folder + name, file)
                self._members[digest], self.contents.sha256[folder + name] = folder + name, digest
            self.contents.files[folder + name] = self._members[digest]

    def write(self, name: str, file: bytes | Path) -> None:
        member = ZipInfo(name)
        member.compress_type, member.external_attr = ZIP_DEFLATED, 0o644 << 16
        if isinstance(file, bytes):
            self._archive.writestr(member, file, compresslevel=1)
            return
        member.file_size = file.stat().st_size
        with file.open("rb") as source, self._archive.open(member, "w") as packed:
            shutil.copyfileobj(source, packed)


def write(job: Kept, measures: Mapping[str, Measures], data: Places | None, output: Path) -> None:
    """`measures` are by run id. With `data`, which says where any moved files are, it holds the data files too."""
    record, winner = job.record(), job.trained().label.run_id if job.has_a_model else None
    with replacing(output) as file, ZipFile(file, "w") as archive:
        writer = _Writer(archive)
        if job.is_sweep:
            writer.contents.labels[""] = job.label
            ensemble = _model(job.model()) if job.label.has_ensemble else {}
            writer.add("", {"sweep.json": document(to_json(record))} | ensemble)
        for trial, result in job.results():
            folder, run_id = f"trials/{result.trial}/" if job.is_sweep else "", trial.label.run_id
            writer.contents.labels[folder] = trial.label
            model = _model_of_a_trial(trial.stored) if run_id == winner else {}
            writer.add(folder, _record_of_a_trial(trial, measures.get(run_id)) | model)
        for path, name, files in () if data is None else _data(record, data):
            check_size(output.name, {name: file.stat().st_size for name, file in files.items()})
            writer.contents.data[path] = name
            writer.add("", files)
        writer.write(CONTENTS, document(to_json(writer.contents)))
        check_size(output.name, {each.filename: each.file_size for each in archive.infolist()})

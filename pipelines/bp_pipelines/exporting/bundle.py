"""Opening a bundle, which is a zip file of a job's record, its model and perhaps its data.

It may come from a stranger. So only JSON and tensors are read from it, and its data files go only where bp puts them.
"""

import hashlib
import json
import lzma
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

from bp.objectives import Scores
from bp_pipelines.errors import InputError, brief
from bp_pipelines.records.kept import Kept, Label, Measures, Places
from bp_pipelines.records.stored import Stored
from bp_pipelines.serial import from_json
from bp_pipelines.storage import replacing
from bp_pipelines.upgrades import chain

CONTENTS, CURVE, MEASURES, DATA = "bundle.json", "curve.json", "measures.json", "data/"
MOST_FILES, MOST_BYTES, MOST_BYTES_HELD = 1_000_000, 20_000_000_000, 1_000_000_000  # only data is not read whole
_UNREADABLE = (BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, OSError, RuntimeError)


@dataclass(frozen=True)
class Contents:
    """What bundle.json holds."""

    labels: dict[str, Label]  # by each run's folder: nothing for the job's own, and trials/3/ for a trial's
    files: dict[str, str]  # the member that holds each file. Files with the same content share one
    sha256: dict[str, str]  # of each member
    data: dict[str, str]  # the file or folder that stands for each path in the record


def check_size(name: str, sizes: dict[str, int]) -> None:
    """`sizes` are those of the members, unpacked."""
    held = [(size, member) for member, size in sizes.items() if not member.startswith(DATA)]
    if len(sizes) > MOST_FILES:
        raise InputError(f"{name} is too large: it has {len(sizes):,} files, over the limit of {MOST_FILES:,}")
    for (size, what), most in ((sum(sizes.values()), "it"), MOST_BYTES), (max(held, default=(0, "")), MOST_BYTES_HELD):
        if size > most:
            raise InputError(
                f"{name} is too large: {what} unpacks to {size / 1e9:,.1f} GB, over the limit of {most / 1e9:g} GB"
            )


class _Archive:
    """Every member is checked against its hash when it is opened."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        with self.explained():
            self.zip = ZipFile(path)
            check_size(self.name, sizes := {each.filename: each.file_size for each in self.zip.infolist()})
            if CONTENTS not in sizes:
                raise InputError(f"{self.name} is not a bundle, since it has no {CONTENTS}: make one with bp export")
            self.contents = from_json(Contents, chain.document(CONTENTS, self.zip.read))
            for name in (*sizes, *self.contents.files, *self.contents.data.values()):
                if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                    raise ValueError(f"the name {name} leads outside it")
            for member in set(self.contents.files.values()):
                if member not in sizes:
                    raise ValueError(f"{member} is missing")
                with self.zip.open(member) as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != self.contents.sha256[member]:  # type: ignore[call-overload]
                        raise ValueError(f"{member} does not have the hash that it was stored with")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (*_UNREADABLE, ValueError, LookupError, TypeError) as error:
            cause = error if type(error) in (ValueError, BadZipFile) else brief(error)
            raise InputError(f"the bundle {self.name} is damaged: {cause}") from None

    def read(self, name: str) -> bytes:
        if (member := self.contents.files.get(name, DATA)).startswith(DATA):
            raise InputError(f"the bundle {self.name} has no {name}")
        return self.zip.read(member)

    def unpack_data(self, folder: Path) -> None:
        for name, member in self.contents.files.items():
            if name.startswith(DATA):
                with self.zip.open(member) as packed, replacing(folder / name) as file:
                    shutil.copyfileobj(packed, file)


class Bundle(Kept):
    def __init__(self, archive: _Archive, folder: str) -> None:
        self._archive, self._folder = archive, folder
        self.label, self.stored = archive.contents.labels[folder], Stored(lambda name: archive.read(folder + name))

    @staticmethod
    def open(path: Path) -> "Bundle":
        if not path.is_file():
            raise InputError(f"there is no bundle at {path}")
        with (archive := _Archive(path)).explained():
            bundle = Bundle(archive, "")
            bundle.results()  # so that a record which cannot be read is refused here, by the bundle's name
        return bundle

    @property
    def has_data(self) -> bool:
        return bool(self._archive.contents.data)

    def _trials(self, only: int | None) -> dict[int, Kept]:
        folders = {int(PurePosixPath(folder).name): folder for folder in self._archive.contents.labels if folder}
        return {number: Bundle(self._archive, folder) for number, folder in folders.items() if only in (None, number)}

    def curve(self) -> list[Scores]:
        with self._archive.explained():
            return from_json(list[Scores], json.loads(self.stored.read(CURVE)))

    def measures(self) -> Measures | None:
        if self._folder + MEASURES not in self._archive.contents.files:
            return None
        with self._archive.explained():
            return from_json(Measures, self.stored.document(MEASURES))

    @contextmanager
    def data_files(self, folder: Path | None = None) -> Iterator[Places]:
        """The paths in its record are of another machine, so they are never looked at."""
        if not self.has_data and self.record().outline.inputs:
            raise InputError(f"{self._archive.name} holds no data, since it was exported without --with-data")
        with ExitStack() as stack:
            folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._archive.unpack_data(folder)
            yield {path: str(folder.absolute() / name) for path, name in self._archive.contents.data.items()}

"""Reading new rows as an earlier run read its own: to go on training from it, or to score it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bp.targets import Target
from bp_pipelines.config.schema import Data
from bp_pipelines.data import arrays
from bp_pipelines.data.array_source import target_cells
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.source import Part, Source
from bp_pipelines.data.tables import table_source
from bp_pipelines.data.tables.frames import Origin
from bp_pipelines.data.tables.layout import Layout
from bp_pipelines.data.tables.reading import FileReading, Reading
from bp_pipelines.data.targets import TargetReader
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import ArrayInputs, Encoder, TableInputs
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.serial import from_json
from bp_pipelines.storage import Json


def _reader_of(target: Target) -> TargetReader:
    """For a run that stored only its labels, as one on arrays does."""
    if not target.labels:
        return TargetReader(target.name, Meaning("number"), [], [])
    return TargetReader(target.name, Meaning("category", levels="numbers"), target.labels, [])


@dataclass(frozen=True)
class Inherited:
    encoder: Encoder
    reading: Reading
    learnt: LearntRows | None = None  # None if the run did not store them
    split: str | None = None  # the digest of the split whose held-out rows its networks have not seen

    @staticmethod
    def of(encoder: Encoder, stored_reading: Json | None) -> "Inherited":
        """Only the target and the columns that the encoder uses are carried over."""
        stored, inputs = from_json(Reading, stored_reading) if stored_reading else Reading(), encoder.inputs
        columns = {each.name: each.meaning for each in inputs.columns} if isinstance(inputs, TableInputs) else None
        twins = inputs.twins if isinstance(inputs, TableInputs) else []
        reading = Reading(columns=columns, is_inherited=True, twins=twins)
        return Inherited(encoder, reading.with_targets(stored.targets or [_reader_of(encoder.target)]))

    def fitted(self, source: Source) -> Source:
        """Checks that rows which were read for training are of the encoder's kind. Arrays get its class numbers."""
        inputs, target = self.encoder.inputs, self.encoder.target
        if isinstance(inputs, TableInputs) != (source.reading is not None):
            kinds = ("a table", "arrays") if isinstance(inputs, TableInputs) else ("arrays", "a table")
            raise InputError("model.init_from names a run on {}, and this data is {}".format(*kinds))
        if isinstance(inputs, TableInputs):
            return source
        if bool(source.labels) != bool(target.labels) or not set(source.labels) <= set(target.labels):
            theirs, ours = (", ".join(each[:12]) or "numbers" for each in (target.labels, source.labels))
            raise InputError(f"the run in model.init_from predicts {theirs}, and this data has {ours}")
        numbers = np.array([target.labels.index(label) for label in source.labels])

        def renumbered(part: Part) -> Part:
            return self._checked(replace(part, y=numbers[part.y]) if target.labels else part)

        others = {name: renumbered(part) for name, part in source.others.items()}
        return replace(source, main=renumbered(source.main), others=others, labels=target.labels)

    def _checked(self, part: Part) -> Part:
        outputs = (len(self.encoder.target.scale),) if not self.encoder.target.labels else ()
        if (part.x.shape[1], part.y.shape[1:]) != (self.encoder.inputs.width, outputs):
            raise InputError(
                f"{part.file} has x and y shaped {part.x.shape} and {part.y.shape}, and the model takes "
                f"{self.encoder.inputs.width} inputs and gives {max(outputs, default=1)}"
            )
        return part

    def read_labelled(self, origin: Origin, config: Data) -> Part:
        """Rows to score. They are weighted if they have the training file's column of weights."""
        inputs, is_npz = self.encoder.inputs, isinstance(origin, Path) and origin.suffix.lower() == ".npz"
        if isinstance(inputs, ArrayInputs) != is_npz:
            wanted = "a table" if is_npz else "an .npz file with x and y"
            raise InputError(f"this model is scored on {wanted}, and {origin.name} is not one")
        if isinstance(inputs, ArrayInputs):
            return self._labelled_arrays(Path(str(origin)), config)
        usual = Layout("delimited", inputs.positions, not inputs.positions, encoding=inputs.encoding)
        weight = {inputs.weight: Meaning("number")} if inputs.weight else {}
        reading = replace(self.reading, main=FileReading(usual, [], []), weight=weight)
        part = table_source.load_other(origin, config, reading, may_lack_weights=True)[1]
        if weight and part.weights is None:
            note = f"{origin.name} has no column {inputs.weight}, so its rows all count alike"
            return replace(part, notes=[*part.notes, note])
        return part

    def _labelled_arrays(self, path: Path, config: Data) -> Part:
        read = arrays.read_npz(path)
        if read.y.ndim == 2:
            return self._checked(Part(read.x, read.y.astype(np.float64), file=path.name))
        present, y = self.reading.targets[0].read(target_cells(read.y, path.name, config))
        return self._checked(Part(read.x[present], y, file=path.name))

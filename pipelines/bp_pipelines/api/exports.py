"""`bp export`: a stored model, in a file that needs no store."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from os import fspath
from pathlib import Path

from bp import weights
from bp_pipelines.api.arguments import File, Named, Overrides, in_its_store
from bp_pipelines.api.finding import find, is_a_bundle
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.values import with_home
from bp_pipelines.errors import InputError, writing
from bp_pipelines.exporting.weights import weights_file
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.kept import Kept
from bp_pipelines.reporting.blocks import Block, Readable
from bp_pipelines.reporting.writers import check_output
from bp_pipelines.storage import Json, write_atomically

_ENDINGS = (".onnx", ".safetensors", ".zip")


@dataclass(frozen=True, repr=False)
class Export(Readable):
    run_id: str
    path: str
    holds: str
    weights_sha256: str | None  # of the run or of a sweep's winner, or for ONNX of all the networks in it
    notes: list[str]

    def to_json(self) -> Json:
        return asdict(self)

    def blocks(self) -> Iterator[Block]:
        yield from (f"wrote {self.holds} to {self.path}", *self.notes)


def _bundle(job: Kept, path: Path, with_data: bool) -> Export:
    from bp_pipelines.api.reports import write_bundle

    notes = write_bundle(job, path, with_data)
    digest = job.trained().stored.run.result.weights_sha256 if job.has_a_model else None
    data = "its whole data files, with any columns that were ignored," if with_data else "no row of its data"
    return Export(
        job.label.run_id, str(path), f"a bundle of {job.label.kind} {job.label.run_id} with {data}", digest, notes
    )


def _weights(run: Kept, path: Path) -> Export:
    run_id, stored, result = run.label.run_id, run.stored, run.stored.run.result
    model = Predictor.load(stored.document, stored.read)
    write_atomically(path, weights_file(model, run_id=run_id, refitted=result.refitted))
    return Export(run_id, str(path), f"the weights of run {run_id}", result.weights_sha256, [])


def _onnx(name: str, overrides: list[str], path: Path, interval: float | None) -> Export:
    if not find_spec("onnx"):
        raise InputError("writing ONNX needs one more package: pip install onnx")
    from bp_pipelines.api.models import open_model
    from bp_pipelines.exporting.onnx.model import onnx_file

    model, job, _ = open_model(name, overrides)
    write_atomically(path, onnx_file(model, interval, run_id := job.label.run_id))
    digest = weights.sha256(*(each.parameters for each in model.members))
    return Export(run_id, str(path), f"the model of {job.label.kind} {run_id}", digest, [])


def export(
    run: Named, output: File, *overrides: Overrides, with_data: bool = False, interval: float | None = None
) -> Export:
    """`bp export`. The file's ending says what it is to hold."""
    (name, texts), path = in_its_store(run, overrides), with_home(fspath(output))
    check_output(path, _ENDINGS, [with_home(name)] if is_a_bundle(name) else [])
    ending = path.suffix.lower()
    if with_data and ending != ".zip":
        raise InputError("--with-data is for a bundle, whose name ends in .zip")
    if interval is not None and ending != ".onnx":
        raise InputError(
            "--interval is for a file whose name ends in .onnx. A bundle gives any interval when it predicts"
        )
    with writing(path):
        if ending == ".onnx":
            return _onnx(name, texts, path, interval)
        job = find(name, settings_only(texts, ["tracking"]))
        return _bundle(job, path, with_data) if ending == ".zip" else _weights(job.trained(), path)

"""`bp export`: a stored model, in a file that needs no store."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from os import fspath

from bp_pipelines.api.arguments import File, Named, Overrides, in_its_store
from bp_pipelines.api.finding import find, is_a_bundle
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.schema import with_home
from bp_pipelines.errors import InputError, writing
from bp_pipelines.exporting.weights import weights_file
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.reporting.blocks import Block, Readable
from bp_pipelines.reporting.writers import check_output
from bp_pipelines.storage import Json, write_atomically

_ENDINGS = (".safetensors", ".zip")


@dataclass(frozen=True, repr=False)
class Export(Readable):
    run_id: str
    path: str
    holds: str
    weights_sha256: str | None  # of the run, or of a sweep's winner
    notes: list[str]

    def to_json(self) -> Json:
        return asdict(self)

    def blocks(self) -> Iterator[Block]:
        yield from (f"wrote {self.holds} to {self.path}", *self.notes)


def export(run: Named, output: File, *overrides: Overrides, with_data: bool = False) -> Export:
    """`bp export`. The file's ending says what it is to hold."""
    (name, texts), path = in_its_store(run, overrides), with_home(fspath(output))
    check_output(path, _ENDINGS, [with_home(name)] if is_a_bundle(name) else [])
    if with_data and not is_a_bundle(path.name):
        raise InputError("--with-data is for a bundle, whose name ends in .zip")
    job = find(name, settings_only(texts, ["tracking"]))
    if is_a_bundle(path.name):
        from bp_pipelines.api.reports import write_bundle

        with writing(path):
            notes = write_bundle(job, path, with_data)
        digest = job.trained().stored.run.result.weights_sha256 if job.has_a_model else None
        data = "its whole data files, with any columns that were ignored," if with_data else "no row of its data"
        holds = f"a bundle of {job.label.kind} {job.label.run_id} with {data}"
        return Export(job.label.run_id, str(path), holds, digest, notes)
    trained = job.trained()
    run_id, stored, result = trained.label.run_id, trained.stored, trained.stored.run.result
    content = weights_file(Predictor.load(stored.document, stored.read), run_id=run_id, refitted=result.refitted)
    with writing(path):
        write_atomically(path, content)
    return Export(run_id, str(path), f"the weights of run {run_id}", result.weights_sha256, [])

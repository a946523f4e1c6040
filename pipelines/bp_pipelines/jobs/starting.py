"""Weights that trials start from: a file in `model.init_weights`, or a run in `model.init_from`.

Weights mean something only for the inputs that they were trained on. So a file that bp writes records those in its
metadata, and the start that it makes of a run has that run's whole encoder there.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.data import learnt
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.split import Split
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.records.stored import StoredRun
from bp_pipelines.storage import Json, document, format_of

FILE_NAME = "init_weights.safetensors"  # among a run's artifacts


def with_metadata(tensors: dict[str, HostArray], facts: Json) -> bytes:
    return save(tensors, {"bp": document(facts).decode()})


def exported(run: StoredRun, run_id: str) -> bytes:
    facts: Json = {"inputs": Encoder.from_json(run.document("encoder.json")).inputs_record(), "run_id": run_id}
    facts |= {"refitted": True} if run.record.result.refitted else {}
    return with_metadata(load(run.read("weights.safetensors")), facts)


def start_of_run(run: StoredRun) -> bytes:
    """Its weights, how it read and encoded its rows, and which rows it has learnt."""
    data, tensors = run.document("data.json"), load(run.read("weights.safetensors"))
    inherited = Inherited.of(Encoder.from_json(run.document("encoder.json")), data["reading"])
    earlier: Json = {"encoder": inherited.encoder.to_json(), "reading": inherited.reading.to_json()}
    if run.knows_learnt_rows:
        tensors |= load(run.read(learnt.FILE_NAME))
        earlier |= {} if run.record.result.refitted else {"split": Split.from_json(data["split"]).digest()}
    return with_metadata(tensors, earlier)


@dataclass(frozen=True)
class Start:
    members: list[dict[str, HostArray]]
    facts: Json  # from its metadata; a file from elsewhere has none
    learnt: LearntRows | None

    @staticmethod
    def read(path: Path, name: str) -> "Start":
        try:
            with safe_open(path, "np") as file:
                tensors = {each: file.get_tensor(each) for each in list(file.keys())}
                facts = json.loads((file.metadata() or {}).get("bp", "{}"))
        except (SafetensorError, OSError, TypeError, ValueError) as error:
            raise InputError(f"model.init_weights: {name} is not a safetensors file of floats: {error}") from None
        if "format" in facts:
            format_of(facts, name)
        hashes = tensors.pop(learnt.TENSOR, None)
        return Start(weights.by_member(tensors), facts, None if hashes is None else LearntRows.from_tensor(hashes))

    @property
    def inherited(self) -> Inherited:
        """For a start that was made of a run."""
        inherited = Inherited.of(Encoder.from_json(self.facts["encoder"]), self.facts["reading"])
        return replace(inherited, learnt=self.learnt, split=self.facts.get("split"))

    def check_inputs(self, data: Prepared) -> None:
        """Refuses data whose inputs are not those that these weights were trained on."""
        if "inputs" not in self.facts:
            return
        theirs = self.facts["inputs"]
        own = data.inputs_record if self.facts["format"] > 4 else data.inputs_record_of_format_4
        if theirs == own:
            return
        before, now = (
            ", ".join(each["columns"][:12]) + ", ..." * (len(each["columns"]) > 12) for each in (theirs, own)
        )
        if theirs["columns"] != own["columns"]:
            difference = f"the columns {before}, and this data has {now}"
        elif self.facts.get("refitted"):
            difference = "these columns, but in a refit, which scaled and binned them for its held-out rows too"
        else:
            difference = "these columns, but scaled and binned for other training rows or other data.* settings"
        raise InputError(
            f"model.init_weights was trained on {difference}.\nTo go on from that run with its own encoder, "
            f"use model.init_from={self.facts.get('run_id', 'RUN')} instead"
        )

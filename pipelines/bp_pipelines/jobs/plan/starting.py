"""Weights that trials start from: a file in `model.init_weights`, or a run in `model.init_from`.

A file that bp has exported records its inputs in its metadata. The start that is made of a run has that run's whole
encoder there.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load

from bp import weights
from bp.arrays import HostArray
from bp.network import Network
from bp_pipelines.data import learnt
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.split import Split
from bp_pipelines.errors import InputError, first_few
from bp_pipelines.exporting.weights import layers_record, with_metadata
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.records.stored import Stored
from bp_pipelines.serial import from_json, to_json
from bp_pipelines.storage import Json
from bp_pipelines.upgrades.chain import upgraded


def start_of_run(run: Stored) -> bytes:
    """Its weights, how it read and encoded its rows, and which rows it has learnt."""
    data, tensors = run.document("data.json"), load(run.read("weights.safetensors"))
    inherited = Inherited.of(from_json(Encoder, run.document("encoder.json")), data["reading"])
    earlier: Json = {"encoder": to_json(inherited.encoder), "reading": to_json(inherited.reading)}
    if learnt.FILE_NAME not in run.run.lacks:
        tensors |= load(run.read(learnt.FILE_NAME))
        earlier |= {} if run.run.result.refitted else {"split": Split.from_json(data["split"]).digest()}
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
        facts = upgraded("start", facts, name) if "format" in facts else {}
        hashes = tensors.pop(learnt.TENSOR, None)
        return Start(weights.by_member(tensors), facts, None if hashes is None else LearntRows.from_tensor(hashes))

    @property
    def inherited(self) -> Inherited:
        """For a start that was made of a run."""
        inherited = Inherited.of(from_json(Encoder, self.facts["encoder"]), self.facts["reading"])
        return replace(inherited, learnt=self.learnt, split=self.facts.get("split"))

    def other_layers(self, network: Network) -> str:
        """The keys in which its layers differ from the network's, with its own values."""
        own = layers_record(network)
        return " and ".join(
            f"{key}={value}" for key, value in self.facts.get("layers", {}).items() if own.get(key) != value
        )

    def check_inputs(self, data: Prepared) -> None:
        """Refuses data whose inputs are not those that these weights were trained on."""
        if "inputs" not in self.facts:
            return
        theirs = self.facts["inputs"]
        hashes_rare_levels = self.facts.get("hashes_rare_levels")
        own = data.encoder.record_with(data.rare_levels) if hashes_rare_levels else data.encoder.inputs_record
        if theirs == own:
            return
        if theirs["columns"] != own["columns"]:
            difference = f"the columns {first_few(theirs['columns'])}, and this data has {first_few(own['columns'])}"
        elif self.facts.get("refitted"):
            difference = "these columns, but in a refit, which scaled and binned them for its held-out rows too"
        else:
            difference = "these columns, but scaled and binned for other training rows or other data.* settings"
        raise InputError(
            f"model.init_weights was trained on {difference}.\nTo go on from that run with its own encoder, "
            f"use model.init_from={self.facts.get('run_id', 'RUN')} instead"
        )

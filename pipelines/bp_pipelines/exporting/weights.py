"""A model's own files, and its weights alone for use elsewhere.

Weights mean something only for the inputs that they were trained on, so their file records those in its metadata.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace

from safetensors.numpy import save

from bp import weights
from bp.arrays import HostArray
from bp.network import Network
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.storage import Json, document


def with_metadata(tensors: dict[str, HostArray], facts: Json) -> bytes:
    return save(tensors, {"bp": document(facts).decode()})


def layers_record(network: Network) -> dict[str, str]:
    """What its tensors' names and shapes do not show, by the keys that set it."""
    activations = [each for block in network.blocks if (each := getattr(block, "activation", None))]
    texts = [each if isinstance(each, str) else each.text for each in activations]
    is_residual = any(getattr(block, "is_residual", False) for block in network.blocks)
    listed = texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"
    return {"model.activation": listed, "model.residual": str(is_residual).lower()}


def weights_file(model: Predictor, **facts: object) -> bytes:
    """The inputs and the layers that it records are the first member's."""
    first = model.members[0]
    tensors = weights.joined([each.network.named(each.parameters) for each in model.members])
    return with_metadata(
        tensors, {"inputs": first.encoder.inputs_record, "layers": layers_record(first.network)} | facts
    )


def _listed(members: Sequence[Member], encoders: dict[bytes, str]) -> list[Json]:
    return [
        {
            "weight": each.weight,
            "network": each.network.to_json(),
            "loss": each.objective.loss_name,
            "formula": each.objective.formula and asdict(each.objective.formula),
            **{
                name: getattr(each.objective, name)
                for name in ("output", "positive", "power", "quantiles", "never_negative")
            },
            "dtype": each.dtype,
            "encoder_file": encoders[each.encoder.document],
            "weights_file": each.file,
            "sha256": weights.sha256(each.parameters),
        }
        for each in members
    ]


def _weights_files(members: Sequence[Member]) -> dict[str, bytes]:
    names = dict.fromkeys(each.file for each in members)
    return {name: weights_file(Predictor([each for each in members if each.file == name])) for name in names}


def model_files(model: Predictor) -> dict[str, bytes]:
    """What `Predictor.load` reads. Members with the same encoder share its file."""
    encoders = dict.fromkeys((each.encoder.document for each in model.members), "encoder.json")
    if len(encoders) > 1:
        encoders = {content: f"encoder-{hashlib.sha256(content).hexdigest()[:8]}.json" for content in encoders}
    files, noise = _weights_files(model.members), None
    if model.noise:
        members = [replace(each, file="noise.safetensors") for each in model.noise.members]
        of_noise = {each.encoder.document: "encoder-of-noise.json" for each in members}
        noise = {name: getattr(model.noise, name) for name in ("power", "floor", "limits")}
        noise["members"] = _listed(members, of_noise)
        files |= {name: content for content, name in of_noise.items()} | _weights_files(members)
    parts: Json = {"decision": model.decision, "residuals": model.residuals, "unseen_ids": model.unseen_ids}
    described = {"members": _listed(model.members, encoders), "noise": noise}
    described |= {name: each and asdict(each) for name, each in parts.items()}
    return files | {name: content for content, name in encoders.items()} | {"model.json": document(described)}

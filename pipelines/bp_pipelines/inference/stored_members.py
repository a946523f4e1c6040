"""Reading a model's members from its files."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from safetensors import SafetensorError
from safetensors.numpy import load

from bp.arrays import HostArray
from bp.formulas import Formula
from bp.network import Network
from bp.objectives import Objective
from bp.weights import by_member, flatten, sha256
from bp_pipelines.errors import InputError
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.members import Member
from bp_pipelines.serial import from_json
from bp_pipelines.storage import Json


def _tensors(content: bytes) -> list[dict[str, HostArray]]:
    with suppress(SafetensorError):
        return by_member(load(content))
    return []


def _checked_weights(network: Network, tensors: list[dict[str, HostArray]], number: int, member: Json) -> HostArray:
    with suppress(IndexError, ValueError):
        parameters = flatten(network, tensors[number]).astype(member["dtype"])
        if sha256(parameters) == member["sha256"]:
            return parameters
    raise InputError(
        f"the stored {member['weights_file']} is damaged: it does not have the hash that it was stored with"
    )


def load_members(listed: list[Json], document: Callable[[str], Json], read: Callable[[str], bytes]) -> list[Member]:
    encoder = cache(lambda name: from_json(Encoder, document(name)))
    tensors, members = cache(lambda name: _tensors(read(name))), list[Member]()
    for stored in listed:
        network, own = Network.from_json(stored["network"]), encoder(stored["encoder_file"])
        file = stored["weights_file"]
        parameters = _checked_weights(network, tensors(file), sum(each.file == file for each in members), stored)
        loss = Formula.from_json(stored["formula"]) if stored["formula"] else stored["loss"]
        of_the_loss = {name: stored[name] for name in ("positive", "power", "quantiles", "never_negative")}
        objective = Objective.of(own.target, loss, stored["output"], network.outputs, **of_the_loss)
        members.append(Member(stored["weight"], own, network, objective, parameters, file))
    return members

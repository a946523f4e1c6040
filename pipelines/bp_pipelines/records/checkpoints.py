"""A network's training state on disk. The last two are kept, so that a damaged one has a fallback."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bp.arrays import HostArray
from bp.objectives import Scores
from bp.training import Progress, State, Validation
from bp_pipelines.storage import FORMAT, write_atomically
from bp_pipelines.upgrades.chain import upgraded

_TENSORS = ("weights", "moments", "kept", "valid_z", "valid_losses")


@dataclass(frozen=True)
class Checkpoint:
    """The journal knows only of whole trials, so a fold's curve and validation results are kept here."""

    state: State
    curve: list[Scores] = field(default_factory=list)
    validation: Validation | None = None  # once it has ended or paused
    hosts: list[str] = field(default_factory=list)
    platform: str | None = None


def _digest(header: str, tensors: dict[str, HostArray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in filter(tensors.__contains__, _TENSORS):
        digest.update(tensors[name].ravel().data)
    return digest.hexdigest()


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.safetensors"), key=lambda path: -int(path.stem))


def write(folder: Path, checkpoint: Checkpoint) -> None:
    state, validation = checkpoint.state, checkpoint.validation or checkpoint.state.crossed
    facts = {"curve": checkpoint.curve, "hosts": checkpoint.hosts, "platform": checkpoint.platform}
    header = json.dumps({"format": FORMAT, "progress": asdict(state.progress)} | facts)
    arrays = [state.weights, state.moments, state.kept, *((validation.z, validation.losses) if validation else ())]
    tensors = dict(zip(_TENSORS, arrays, strict=False))
    content = save(tensors, {"bp": header, "sha256": _digest(header, tensors)})
    write_atomically(folder / f"{state.progress.epoch}.safetensors", content)
    for old in [path for path in _newest_first(folder) if int(path.stem) < state.progress.epoch][1:]:
        old.unlink()


def read(path: Path) -> Checkpoint | None:
    """None if the file is damaged."""
    try:
        with safe_open(path, "np") as file:
            metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in list(file.keys())}
        if _digest(metadata["bp"], tensors) != metadata["sha256"]:
            return None
    except (SafetensorError, OSError, KeyError, TypeError):
        return None
    header = upgraded("checkpoint", json.loads(metadata["bp"]), path.name)
    progress = Progress(**header["progress"])
    validation = Validation(tensors["valid_z"], tensors["valid_losses"]) if "valid_z" in tensors else None
    crossed = validation if progress.best_on_halves else None
    state = State(progress, tensors["weights"], tensors["moments"], tensors["kept"], crossed)
    return Checkpoint(state, header["curve"], validation, header["hosts"], header["platform"])


def latest(folder: Path, up_to_epoch: float = math.inf) -> Checkpoint | None:
    found = (read(path) for path in _newest_first(folder) if int(path.stem) <= up_to_epoch)
    return next(filter(None, found), None)

"""A trial's training state on disk. The last two are kept, so that a damaged one has a fallback."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bp.training import Progress, State
from bp_pipelines.storage import FORMAT, format_of, write_atomically

_TENSORS = ("weights", "moments", "kept")


def _digest(header: str, state: State) -> str:
    digest = hashlib.sha256(header.encode())
    for name in _TENSORS:
        digest.update(getattr(state, name).ravel().data)
    return digest.hexdigest()


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.safetensors"), key=lambda path: -int(path.stem))


def write(folder: Path, state: State) -> None:
    header = json.dumps({"format": FORMAT, "progress": asdict(state.progress)})
    content = save({name: getattr(state, name) for name in _TENSORS}, {"bp": header, "sha256": _digest(header, state)})
    write_atomically(folder / f"{state.progress.epoch}.safetensors", content)
    for old in [path for path in _newest_first(folder) if int(path.stem) < state.progress.epoch][1:]:
        old.unlink()


def read(path: Path) -> State | None:
    """None if the file is damaged."""
    try:
        with safe_open(path, "np") as file:
            metadata, tensors = file.metadata(), [file.get_tensor(name) for name in _TENSORS]
        if _digest(metadata["bp"], State(Progress(), *tensors)) != metadata["sha256"]:
            return None
    except (SafetensorError, OSError, KeyError, TypeError):
        return None
    header = json.loads(metadata["bp"])
    format_of(header, path.name)  # every format so far has the same checkpoints
    return State(Progress(**header["progress"]), *tensors)


def latest(folder: Path, up_to_epoch: int) -> State | None:
    states = (read(path) for path in _newest_first(folder) if int(path.stem) <= up_to_epoch)
    return next(filter(None, states), None)

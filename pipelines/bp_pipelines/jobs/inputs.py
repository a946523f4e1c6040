"""The files that a job read, by their SHA-256, so that it never goes on with other ones."""

from collections.abc import Mapping
from pathlib import Path

from bp_pipelines.errors import InputError
from bp_pipelines.storage import file_sha256


def check_unchanged(inputs: Mapping[str, str], if_gone: str = "put it back") -> None:
    for name, digest in inputs.items():
        if not Path(name).is_file():
            raise InputError(f"the data is no longer at {name}: {if_gone}")
        if (now := file_sha256(Path(name))) != digest:
            raise InputError(f"the data has changed: {name} had SHA-256 {digest[:12]}, and now has {now[:12]}")

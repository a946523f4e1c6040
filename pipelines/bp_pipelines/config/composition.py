"""Composing conf/, a user's own folder and overrides into one plain tree."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bp_pipelines.config.overrides import parse
from bp_pipelines.config.schema import KEYS, Config, flatten, unknown_key, validate
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.storage import Json
from bp_pipelines.version import CONF

_MOST_COPIES = 10_000


def _one_line(error: Exception) -> InputError:
    lines = str(error).strip().splitlines()
    detail = " ".join(map(str.strip, lines)) if isinstance(error, yaml.YAMLError) else lines[0]
    return InputError(f"cannot compose the config: {detail}")


def _check_references(tree: Json) -> None:
    """Values that each refer several times to the next grow exponentially."""
    counts = (max(1, repr(value).count("${")) for _, value in flatten(tree, depth=2))
    if math.prod(counts) > _MOST_COPIES:
        raise InputError(
            f"the config's ${{...}} references could expand over {_MOST_COPIES:,} times, which is the limit"
        )


class Composer:
    """Leaves Hydra's global state alone, so it also works inside a user's own Hydra application."""

    def __init__(self, config_dir: str | None = None, config_name: str = "config") -> None:
        if config_dir and not Path(config_dir).is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder")
        self.folders = [Path(config_dir).absolute(), CONF] if config_dir else [CONF]
        self.name = config_name.removesuffix(".yaml")
        if not any((folder / f"{self.name}.yaml").is_file() for folder in self.folders):
            raise InputError(f"no config named {self.name}: {suggest(self.name, self.options('.'))}")
        setbase("1.3")
        search_path = create_config_search_path(f"file://{CONF}")
        if config_dir:  # ahead of ours, so that a user's file wins over a packaged one of the same name
            search_path.prepend("user", f"file://{self.folders[0]}")
        self.loader = ConfigLoaderImpl(search_path)

    def options(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self.folders for path in (folder / group).glob("*.yaml")})

    def groups(self) -> list[str]:
        return sorted({path.parent.name for folder in self.folders for path in folder.glob("*/*.yaml")})

    def is_group(self, key: str) -> bool:
        return key not in KEYS and bool(self.options(key))

    def compose(self, overrides: Sequence[Override]) -> Json:
        """The tree, with references between keys left for `resolve`, since a sweep may yet change them."""
        lines = [self._line(override) for override in overrides]
        try:
            composed = self.loader.load_configuration(self.name, lines, RunMode.RUN, from_shell=False)
            tree = cast(Json, OmegaConf.to_container(composed))
            del tree["hydra"]
            _check_references(tree)
            # Calls such as ${oc.env:...} are made now, so that a stored job does not depend on where it resumes.
            for key, value in list(flatten(tree, depth=2)):
                if isinstance(value, str) and re.search(r"(?<!\\)\$\{[\w.]+:", value):
                    called = OmegaConf.select(composed, key)
                    tree = with_values(tree, {key: called})
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, RecursionError) as error:
            raise _one_line(error) from None
        return tree

    def _line(self, override: Override) -> str:
        key, line = override.key_or_group, str(override.input_line)
        if override.is_delete():
            return line
        if self.is_group(key):
            if override.value() not in self.options(key):
                raise InputError(f"{line} does not exist: {suggest(override.value(), self.options(key))}")
            return "+" + line.lstrip("+") if key == "experiment" and self.name == "config" else line
        check_key(key, self.groups())
        return "++" + line.lstrip("+")  # a key of the schema may be set whether or not the YAML lists it


def check_key(key: str, groups: Sequence[str] = ()) -> None:
    if ".".join(key.split(".")[:2]) not in KEYS:
        hint = suggest(key, groups)
        raise InputError(f"unknown group {key}: {hint}") if "." not in key and hint.endswith("?") else unknown_key(key)


def with_values(tree: Mapping[str, Any], values: Mapping[str, Any]) -> Json:
    result = dict(tree)
    for key, value in values.items():
        section, dot, name = key.partition(".")
        result[section] = {**(result.get(section) or {}), name: value} if dot else value
    return result


def filled_in(tree: Mapping[str, Any], defaults: Mapping[str, Any]) -> Json:
    """The tree with every key that it lacks taken from `defaults`, so that it means the same under later defaults."""
    filled = {**defaults, **tree}
    for name, section in defaults.items():
        if isinstance(section, Mapping) and isinstance(filled[name], Mapping):
            filled[name] = {**section, **filled[name]}
    return filled


def resolve(tree: Json) -> Json:
    if "${" not in repr(tree):  # OmegaConf takes milliseconds, which a large grid would multiply
        return tree
    _check_references(tree)
    try:
        return cast(Json, OmegaConf.to_container(OmegaConf.create(tree), resolve=True))
    except OmegaConfBaseException as error:
        raise _one_line(error) from None


def settings_only(texts: Sequence[str], sections: Sequence[str], base: Json | None = None) -> Config:
    """For commands that take overrides of these sections and keys alone, and compose nothing."""
    values = {}
    for override in map(parse, texts):
        key = override.key_or_group
        check_key(key)
        if not {key, key.partition(".")[0]} & set(sections) or override.is_sweep_override():
            allowed = ", ".join(name if "." in name else f"{name}.*" for name in sections)
            raise InputError(f"{override.input_line} does not apply here: this command takes one value for {allowed}")
        values[key] = override.value()
    return validate(Config, resolve(with_values(base or {}, values)))

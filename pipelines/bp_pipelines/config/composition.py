"""Composing conf/, a user's own folder and overrides into one plain tree."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, reduce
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

from bp_pipelines.config import hydra_keys, own_files, references
from bp_pipelines.config.overrides import escaped, parse, quote
from bp_pipelines.config.schema import KEYS, Config, flatten, is_known, unknown_key, validate
from bp_pipelines.errors import InputError, redact, suggest
from bp_pipelines.storage import Json
from bp_pipelines.version import CONF

_PARAMS = "hydra.sweeper.params"
_KNOWN = frozenset(KEYS)
_CALL = re.compile(r"(?<!\\)\$\{\s*[\w.]+:")
_HYDRAS_CALL = re.compile(r"(?<!\\)\$\{(?:hydra:([\w.]+)|now:([^${}]*))\}")


def _one_line(error: Exception) -> InputError:
    lines = str(error).strip().splitlines()
    if named := re.search(
        r"(?:full_key: |Could not find '|Could not override ')hydra[./]([\w./]+)", f"{error} {error.__cause__}"
    ):
        return hydra_keys.refusal(named[1].partition("/")[0])
    detail = " ".join(map(str.strip, lines)) if isinstance(error, yaml.YAMLError) else lines[0]
    return InputError(f"cannot compose the config: {detail}")


def _typed_params(overrides: Sequence[Override]) -> Json:
    """They do not go through Hydra, which fails on adding to params that are null."""
    typed = {each.key_or_group: each.value() for each in overrides if each.key_or_group.startswith(_PARAMS)}
    return {key.removeprefix(f"{_PARAMS}."): value for key, value in flatten(typed, depth=2) if key != _PARAMS}


def _value_at(live: Any, path: tuple[Any, ...]) -> Any:
    value = reduce(lambda node, key: node[key], path, live)
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _for_references(hydra: Json) -> Json:
    """Hydra's section as `${hydra:...}` sees it. The overrides in it may hold the store's password."""
    job, lines = hydra["job"], [redact(line.removeprefix("++")) for line in hydra["overrides"]["task"]]
    typed = redact(re.sub(r"(^|\W)\+\+", r"\1", job["override_dirname"]))
    job = job | {"name": job["name"].replace("UNKNOWN_NAME", "bp"), "override_dirname": escaped(typed)}
    return hydra | {"job": job, "overrides": {"task": escaped(lines)}, "runtime": escaped(hydra["runtime"])}


@dataclass(frozen=True)
class Composed:
    tree: Json  # references between its keys are left for `resolve`, since a sweep may yet change them
    helpers: frozenset[str]
    sweeper_params: Json
    is_multirun: bool


class Composer:
    """Changes none of Hydra's global settings, so it also works inside a user's own Hydra application."""

    def __init__(self, config_dir: str | None = None, config_name: str = "config") -> None:
        if config_dir and not Path(config_dir).is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder")
        self.folders = [Path(config_dir).absolute(), CONF] if config_dir else [CONF]
        self.name, self._now = config_name.removesuffix(".yaml"), datetime.now().astimezone()
        if not any((folder / f"{self.name}.yaml").is_file() for folder in self.folders):
            raise InputError(f"no config named {self.name}: {suggest(self.name, self.options('.'))}")
        setbase("1.3")
        search_path = create_config_search_path(f"file://{CONF}")
        if config_dir:  # ahead of ours, so that a user's file wins over a packaged one of the same name
            search_path.prepend("user", own_files.search_path_of(self.folders[0]))
        self.loader = ConfigLoaderImpl(search_path)

    def options(self, group: str) -> list[str]:
        """One in a folder of the group is named as in `team/wide`."""
        places, pattern = [folder / group for folder in self.folders], "*.yaml" if group == "." else "**/*.yaml"
        return sorted({path.relative_to(at).with_suffix("").as_posix() for at in places for path in at.glob(pattern)})

    def groups(self) -> list[str]:
        names = {path.name for folder in self.folders for path in folder.iterdir() if path.is_dir()}
        return sorted(name for name in names if not name.startswith(".") and self.options(name))

    def is_group(self, key: str) -> bool:
        return key not in KEYS and not key.startswith("hydra") and bool(self.options(key))

    def compose(self, overrides: Sequence[Override], swept: Json) -> Composed:
        """`swept` has the values of the keys that a sweep will set, which may refer to helper keys too."""
        try:
            tree = self._load(self._lines(overrides))
            hydra = tree.pop("hydra")
            if len(self.folders) > 1 or any(each.key_or_group.startswith("hydra") for each in overrides):
                hydra_keys.check(hydra, self._usual_hydra)
            sweeper_params = (hydra["sweeper"].get("params") or {}) | _typed_params(overrides)
            references.check_expansion(tree)
            later = {"sweep": {"space": [swept, sweeper_params, tree.get("sweep")]}}
            helpers = self._helpers(tree, overrides, later)
            in_use = references.reached(tree, references.reached(later, ["sweep"]) | _KNOWN)
            for key in (each.key_or_group for each in overrides if not self._is_known(each)):
                if not any(references.overlap(key, each) for each in in_use - _KNOWN):
                    check_key(key, self.groups())
            tree = self._with_calls_made(tree, hydra, in_use)
        except InputError:
            raise
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, RecursionError) as error:
            raise _one_line(error) from None
        return Composed(tree, frozenset(helpers), sweeper_params, hydra["mode"] == RunMode.MULTIRUN)

    def _load(self, lines: list[str]) -> Json:
        composed = self.loader.load_configuration(self.name, lines, RunMode.RUN, from_shell=False)
        return cast(Json, OmegaConf.to_container(composed))

    @cached_property
    def _usual_hydra(self) -> Json:
        empty = self.loader.load_configuration(None, [], RunMode.RUN, from_shell=False)
        return cast(Json, OmegaConf.to_container(empty.hydra))

    def _is_known(self, override: Override) -> bool:
        key = override.key_or_group
        return override.is_delete() or key.startswith("hydra") or self.is_group(key)

    def _helpers(self, tree: Json, overrides: Sequence[Override], later: Json) -> set[str]:
        """A key stays a helper when an override has replaced the one value that referred to it."""
        helpers = references.helpers(tree | later)
        if helpers != set(references.own_keys(tree)):
            in_files = self._load(self._lines([each for each in overrides if self.is_group(each.key_or_group)]))
            helpers |= references.helpers(in_files) - {"hydra"}
        return helpers

    def _with_calls_made(self, tree: Json, hydra: Json, in_use: set[str]) -> Json:
        """Calls such as ${oc.env:...} are made now, so that a stored job does not depend on where it resumes."""
        if not any(_CALL.search(text) for _, text in references.texts(tree)):
            return tree
        times: Json = {}

        def as_reference(call: re.Match[str]) -> str:
            """Hydra's own resolvers would have to be registered for the whole process."""
            if call[1]:
                return f"${{hydra.{call[1]}}}"
            times[name := f"time{len(times)}"] = escaped(self._now.strftime(call[2].strip(" '\"")))
            return f"${{hydra.now.{name}}}"

        whole = tree | {"hydra": _for_references(hydra)}
        whole = references.with_texts(whole, lambda _, text: _HYDRAS_CALL.sub(as_reference, text))
        live = OmegaConf.create(whole | {"hydra": whole["hydra"] | {"now": times}})

        def made(path: tuple[Any, ...], text: str) -> Any:
            is_used = any(references.overlap(".".join(map(str, path)), key) for key in in_use)
            if not is_used or not (_CALL.search(text) or "${hydra." in text):
                return text
            return escaped(_value_at(live, path))

        return cast(Json, references.with_texts(tree, made))

    def _lines(self, overrides: Sequence[Override]) -> list[str]:
        """Experiments are laid over each other, in order. Any key may be set whether or not the YAML lists it."""
        lines, experiments, prefix = [], list[str](), ""
        for override in overrides:
            key, line = override.key_or_group, str(override.input_line)
            if key.startswith(_PARAMS):
                continue
            if key.startswith(("hydra.", "hydra/")) and not hydra_keys.is_accepted(inner := key[6:].replace("/", ".")):
                if line.lstrip("+").lower() != "hydra.job.chdir=false":
                    raise hydra_keys.refusal(inner)
            elif override.is_delete() or key.startswith("hydra/"):
                lines.append(line)
            elif not self.is_group(key):
                lines.append("++" + line.lstrip("+"))
            elif key != "experiment":
                self._chosen(override)
                lines.append(line)
            else:
                experiments += self._chosen(override)
                prefix = "+" if override.is_add() or self.name == "config" else prefix
        listed = ",".join(map(quote, dict.fromkeys(experiments)))
        chosen = listed if len(experiments) == 1 else f"[{listed}]"
        return [*lines, f"{prefix}experiment={chosen}"] if listed else lines

    def _chosen(self, override: Override) -> list[str]:
        key, value = override.key_or_group, override.value()
        chosen = [str(each).removesuffix(".yaml") for each in (value if isinstance(value, list) else [value])]
        if (name := next((each for each in chosen if each not in self.options(key)), None)) is not None:
            raise InputError(f"{override.input_line} does not exist: {suggest(name, self.options(key))}")
        return chosen


def check_key(key: str, groups: Sequence[str] = ()) -> None:
    if not is_known(key):
        hint = suggest(key, groups)
        raise InputError(f"unknown group {key}: {hint}") if "." not in key and hint.endswith("?") else unknown_key(key)


def with_values(tree: Mapping[str, Any], values: Mapping[str, Any]) -> Json:
    result = dict(tree)
    for key, value in values.items():
        section, dot, rest = key.partition(".")
        inner = result.get(section)
        result[section] = with_values(inner if isinstance(inner, Mapping) else {}, {rest: value}) if dot else value
    return result


def filled_in(tree: Mapping[str, Any], defaults: Mapping[str, Any]) -> Json:
    """The tree with every key that it lacks taken from `defaults`, so that it means the same under later defaults."""
    filled = {**defaults, **tree}
    for name, section in defaults.items():
        if isinstance(section, Mapping) and isinstance(filled[name], Mapping):
            filled[name] = {**section, **filled[name]}
    return filled


def resolve(tree: Json, helpers: Collection[str] = ()) -> Json:
    """Helper keys are left out of the result, and are resolved only as far as other keys need them."""
    wanted = references.without(tree, helpers)
    if "${" not in repr(wanted):  # OmegaConf takes milliseconds, which a large grid would multiply
        return wanted
    references.check_expansion(tree)
    try:
        live = OmegaConf.create(tree)
        return cast(Json, references.with_texts(wanted, lambda path, _: _value_at(live, path)))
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

"""A user's own YAML files, in which a name or a label is read as it is on the command line.

Left alone, YAML takes 0777 for 511, 1.10 for 1.1, 12:30 for 750 and no for false.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from bp_pipelines.config.overrides import TEXT_KEYS


def _bare_texts(node: yaml.Node, path: str, seen: set[int]) -> Iterator[yaml.ScalarNode]:
    """The values without quotes that must stay text. `seen` keeps an alias from being followed more than once."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _bare_texts(value, f"{path}{key.value}.", seen)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _bare_texts(item, path, seen)
    elif isinstance(node, yaml.ScalarNode) and not node.style and not node.tag.endswith(":null"):
        is_in_another_base = re.fullmatch(r"[-+]?0[0-9_]+|[-+0-9_.]+:[0-9:.]+", node.value)
        if is_in_another_base or any(f".{key}." in path for key in TEXT_KEYS):
            yield node


class OwnFiles(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "bp"

    def load_config(self, config_path: str) -> ConfigResult:
        loaded = super().load_config(config_path)
        root = yaml.compose((Path(self.path) / self._normalize_file_name(config_path)).read_text("utf-8"))
        group = config_path.partition("/")[0]  # a group's file names its keys without their section
        if root is None or not (bare := list(_bare_texts(root, f".{group}.", set()))):
            return loaded
        for node in bare:
            node.tag, node.style = "tag:yaml.org,2002:str", "'"
        return replace(loaded, config=OmegaConf.create(yaml.serialize(root)))


def search_path_of(folder: Path) -> str:
    """For Hydra's search path."""
    SourcesRegistry.instance().register(OwnFiles)
    return f"{OwnFiles.scheme()}://{folder}"

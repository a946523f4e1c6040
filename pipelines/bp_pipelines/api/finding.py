"""From the name of a run, or the path of a bundle, to what is kept of it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bp_pipelines.config.schema import Config
from bp_pipelines.config.values import with_home
from bp_pipelines.jobs import recovery
from bp_pipelines.records.kept import Kept
from bp_pipelines.reporting.terminal import say

if TYPE_CHECKING:
    from bp_pipelines.tracking.catalog import Catalog


def is_a_bundle(name: str) -> bool:
    return Path(name).suffix.lower() == ".zip"


def open_catalog(config: Config, quiet: bool = False) -> "Catalog":
    recovery.mark_abandoned(config.tracking, partial(say, quiet=quiet))
    from bp_pipelines.tracking.catalog import Catalog

    return Catalog(config.tracking)


def find(name: str, config: Config, quiet: bool = False) -> Kept:
    """A bundle needs no store, and MLflow is not even imported for one."""
    if is_a_bundle(name):
        from bp_pipelines.exporting.bundle import Bundle

        return Bundle.open(with_home(name))
    catalog = open_catalog(config, quiet)
    from bp_pipelines.tracking.kept_run import KeptRun

    return KeptRun.find(catalog, name)

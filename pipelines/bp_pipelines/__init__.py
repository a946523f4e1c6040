"""Hyperparameter sweeps for multilayer perceptrons, on Hydra, Ray and MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bp_pipelines.errors import InputError
from bp_pipelines.offline import switch_off_outside_calls

if TYPE_CHECKING:
    from bp_pipelines.api import load_model, reproduce, resume, sweep, train

__all__ = ["InputError", "load_model", "reproduce", "resume", "sweep", "train"]

switch_off_outside_calls()


def __getattr__(name: str) -> Any:
    """Imported on first use, since every Ray worker imports this package and needs none of them."""
    if name in __all__:
        return getattr(import_module("bp_pipelines.api"), name)
    raise AttributeError(name)

"""Hyperparameter sweeps for multilayer perceptrons, on Hydra, Ray and MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bp_pipelines.errors import InputError
from bp_pipelines.offline import switch_off_outside_calls

if TYPE_CHECKING:
    from bp_pipelines.api.estimators import BPClassifier, BPRegressor
    from bp_pipelines.api.launching import reproduce, resume, sweep, train
    from bp_pipelines.api.models import evaluate, explain, load_model

__all__ = [
    "BPClassifier",
    "BPRegressor",
    "InputError",
    "evaluate",
    "explain",
    "load_model",
    "reproduce",
    "resume",
    "sweep",
    "train",
]

switch_off_outside_calls()


def __getattr__(name: str) -> Any:
    """Imported on first use, since every Ray worker imports this package and needs none of them."""
    if name in __all__:
        others = "launching" if name in ("train", "sweep", "resume", "reproduce") else "models"
        return getattr(import_module(f"bp_pipelines.api.{'estimators' if name.startswith('BP') else others}"), name)
    raise AttributeError(name)

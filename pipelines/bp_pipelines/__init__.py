"""Hyperparameter sweeps for multilayer perceptrons, on Hydra, Ray and MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bp_pipelines.errors import InputError, refuse_windows
from bp_pipelines.offline import switch_off_outside_calls

if TYPE_CHECKING:
    from bp_pipelines.api.estimators import BPClassifier, BPRegressor
    from bp_pipelines.api.exports import export
    from bp_pipelines.api.launching import reproduce, resume, sweep, train
    from bp_pipelines.api.models import evaluate, explain, load_model
    from bp_pipelines.api.reports import report

__all__ = [
    "BPClassifier",
    "BPRegressor",
    "InputError",
    "evaluate",
    "explain",
    "export",
    "load_model",
    "report",
    "reproduce",
    "resume",
    "sweep",
    "train",
]
_MODULES = {
    "estimators": ("BPClassifier", "BPRegressor"),
    "exports": ("export",),
    "launching": ("reproduce", "resume", "sweep", "train"),
    "models": ("evaluate", "explain", "load_model"),
    "reports": ("report",),
}

switch_off_outside_calls()


def __getattr__(name: str) -> Any:
    """Imported on first use, since every Ray worker imports this package and needs none of them."""
    if module := next((module for module, names in _MODULES.items() if name in names), None):
        refuse_windows()
        return getattr(import_module(f"bp_pipelines.api.{module}"), name)
    raise AttributeError(name)

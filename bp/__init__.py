"""Multilayer perceptrons by vectorised backpropagation: arrays in, arrays out."""

from bp.fitting import DivergedError, Model, fit
from bp.network import Network
from bp.optimizers import Optimizer
from bp.parsing import formula
from bp.problem import Plan
from bp.version import __version__

__all__ = ["DivergedError", "Model", "Network", "Optimizer", "Plan", "__version__", "fit", "formula"]

"""Many tests conclude the same job again and again. What is slow in a conclusion is done once for equal arguments."""

import copy
import hashlib
import pickle
from functools import wraps

from bp_pipelines.assessment import baselines


def _remember(patch, module, name):
    function, known = getattr(module, name), {}

    @wraps(function)
    def remembering(*arguments):
        if (key := hashlib.sha256(pickle.dumps(arguments)).digest()) not in known:
            known[key] = function(*arguments)
        return copy.copy(known[key])

    patch.setattr(module, name, remembering)


def pictures(patch):
    from bp_pipelines.reporting import model_pictures, pictures

    for module in (pictures, model_pictures):
        for name in [name for name, each in vars(module).items() if hasattr(each, "__wrapped__")]:
            _remember(patch, module, name)


def linear_baselines(patch):
    _remember(patch, baselines, "_by_descent")

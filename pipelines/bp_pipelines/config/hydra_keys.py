"""The `hydra` section of a config. bp launches and searches by itself, so it must refuse what it would not do."""

from bp_pipelines.config.references import overlap
from bp_pipelines.config.schema import flatten
from bp_pipelines.errors import InputError
from bp_pipelines.storage import Json

# They say where Hydra's own logs go, or Hydra has acted on them in composing, or `request.py` does.
_ACCEPTED = (
    *("run", "sweep", "output_subdir", "job_logging", "hydra_logging", "verbose", "help", "hydra_help"),
    *("runtime", "overrides", "searchpath", "mode", "sweeper.params"),
    *(f"job.{name}" for name in ("name", "config", "config_name", "override_dirname")),
)
_INSTEAD = {
    "sweeper.n_trials": "use sweep.trials",
    "sweeper.n_jobs": "use cluster.parallel_trials",
    "sweeper.max_batch_size": "use cluster.parallel_trials",
    "sweeper.direction": "use sweep.metric",
    "sweeper": "bp searches by itself, so keep hydra.sweeper.params alone and see sweep.method",
    "launcher": "bp runs trials on Ray by itself, so see cluster.address and cluster.parallel_trials",
    "job.chdir": "paths are always taken from the working folder",
    "job.env_set": "set the variables before you start bp",
}


def is_accepted(key: str) -> bool:
    """`key` is within `hydra`, as is that of `refusal`."""
    return any(f"{key}.".startswith(f"{each}.") for each in _ACCEPTED)


def refusal(key: str) -> InputError:
    advice = next(
        (text for each, text in _INSTEAD.items() if overlap(key, each) and len(key) >= len(each)), "leave it out"
    )
    return InputError(f"hydra.{key} would be ignored: {advice}")


def check(section: Json, usual: Json) -> None:
    """`usual` is the section of a config that sets none of it."""
    before = dict(flatten(usual, depth=3))
    for key, value in flatten(section, depth=3):
        if value != before.get(key) and not is_accepted(key) and (key, value) != ("job.chdir", False):
            raise refusal(key)

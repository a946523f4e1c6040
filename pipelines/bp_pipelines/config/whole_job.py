"""The keys that hold for a whole job, and so cannot follow what is swept."""

from bp_pipelines.config import references
from bp_pipelines.config.composition import Composed, resolve, with_values
from bp_pipelines.config.overrides import escaped
from bp_pipelines.config.schema import KEYS, Tracking, validate
from bp_pipelines.config.space import Axis
from bp_pipelines.errors import InputError

OUTSIDE_A_RUN = ("cluster", "tracking", "sweep")
_LABELS = ("tracking.run_name", "tracking.tags")


def check_alike(trees: list[Composed], axes: list[Axis]) -> None:
    """What holds for a whole job cannot come from a swept group, whose first choice would then speak for all."""
    first, *others = trees
    for section in OUTSIDE_A_RUN:
        if any(each.tree.get(section) != first.tree.get(section) for each in others):
            raise InputError(f"the swept configs differ in their {section} section, which holds for the whole sweep")
    if any(each.sweeper_params != first.sweeper_params for each in others):
        raise InputError("the swept configs differ in hydra.sweeper.params, which holds for the whole sweep")
    earlier_runs = {str((each.tree.get("model") or {}).get("init_from")) for each in trees}
    if len(earlier_runs) > 1 or any(axis.key == "model.init_from" for axis in axes):
        raise InputError("model.init_from cannot be swept: give it one value")
    for key in (key for key in KEYS if key.startswith(OUTSIDE_A_RUN) and key not in (*_LABELS, "sweep.space")):
        targets = references.reached(first.tree, [key]) - {key}
        if swept := [axis.key for axis in axes if any(references.overlap(axis.key, target) for target in targets)]:
            raise InputError(f"{key} holds for the whole sweep, so it cannot refer to {swept[0]}, which is swept")


def labelled(tracking: Tracking, trees: list[Composed], axes: list[Axis]) -> Tracking:
    """Where its name or a tag refers to a swept key, that stands for all of the key's values."""
    swept, found = {axis.key: escaped(axis.expression()) for axis in axes if not axis.is_group}, []
    for each in trees:
        tree = with_values(each.tree, swept)
        labels = resolve(references.only(tree, references.reached(tree, _LABELS)), each.helpers).get("tracking") or {}
        name = labels.get("run_name")
        labels = {"run_name": name[:240] if isinstance(name, str) else name, "tags": labels.get("tags", {})}
        found.append(validate(Tracking, labels))
    name = ",".join(dict.fromkeys(each.run_name or "" for each in found))[:240] or None
    tags = {key: ",".join(dict.fromkeys(each.tags[key] for each in found)) for key in tracking.tags}
    return tracking.model_copy(update={"run_name": name, "tags": tags})

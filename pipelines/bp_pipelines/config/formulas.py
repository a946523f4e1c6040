"""The `formulas` section, and the keys that may name one of its formulas in place of something built in."""

from collections.abc import Iterator, Mapping

from bp import losses, parsing
from bp.activations import ACTIVATIONS
from bp.formulas import ACTIVATION, LOSS, SCHEDULE, Formula, FormulaError
from bp.objectives import SCORES
from bp.optimizers import SCHEDULES
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.errors import InputError, suggest

Formulas = Mapping[str, Formula]  # by name

_KEYS = {
    "model.activation": (ACTIVATION, tuple(ACTIVATIONS)),
    "model.loss": (LOSS, ("auto", *losses.NAMES)),
    "optimizer.schedule": (SCHEDULE, tuple(SCHEDULES)),
}
_TAKEN = {*SCORES, "softmax", *(name for _, built_in in _KEYS.values() for name in built_in)}


def _chosen(config: RunConfig) -> Iterator[tuple[str, str]]:
    """Each of those keys, with each name that it gives."""
    given = config.model.activation, config.model.loss, config.optimizer.schedule
    for key, names in zip(_KEYS, given, strict=True):
        yield from ((key, name) for name in ([names] if isinstance(names, str) else names))


def parse(config: RunConfig) -> Formulas:
    """All of them, so that a mistake is found even in one that this config does not use."""
    if taken := sorted(_TAKEN & config.formulas.keys()):
        raise InputError(f"formulas.{taken[0]} has the name of something built in: call it my_{taken[0]}, say")
    kinds = {}
    for key, name in _chosen(config):
        kind, built_in = _KEYS[key]
        if name in config.formulas:
            kinds[name] = kind
        elif name not in built_in:
            hint = suggest(name, [*built_in, *config.formulas])
            own = "For one of your own, define formulas.NAME and give its NAME here"
            advice = own if not name.isidentifier() else hint if hint.endswith("?") else f"{hint}. {own}"
            raise InputError(f"{key}={name} is not valid{':' if name.isidentifier() else '.'} {advice}")
    try:
        return {name: parsing.formula(text, name, kinds.get(name)) for name, text in config.formulas.items()}
    except FormulaError as error:
        raise InputError(str(error)) from None


def activations(config: RunConfig, formulas: Formulas) -> str | Formula | list[str | Formula]:
    given = config.model.activation
    return formulas.get(given, given) if isinstance(given, str) else [formulas.get(name, name) for name in given]


def metrics(formulas: Formulas) -> tuple[Formula, ...]:
    """Every formula in a and y is scored, whether or not it is the loss."""
    return tuple(each for each in formulas.values() if each.kind == LOSS)


def with_effect(config: RunConfig, formulas: Formulas) -> dict[str, str]:
    """The texts of those that the config uses or scores by."""
    used = {name for _, name in _chosen(config)} | {each.name for each in metrics(formulas)}
    return {name: text for name, text in config.formulas.items() if name in used}

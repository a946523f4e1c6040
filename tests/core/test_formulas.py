"""Formulas against Python's own arithmetic and finite differences, and the parser against any text."""

import math
import re
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import bp
from bp import exact
from bp.formulas import ACTIVATION, LOSS, Formula, FormulaError
from bp.objectives import Objective
from bp.parsing import MOST_CHARACTERS, MOST_OPERATIONS
from bp.targets import Target
from tests import golden

ENGINES = pytest.mark.parametrize("engine", ["cpu", "numpy"])
IN_PYTHON = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "tanh")},
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "where": lambda condition, one, other: one if condition else other,
}
EXPRESSIONS = st.recursive(
    st.sampled_from(["z", "z", "z", "2", "0.3", "1.7", "-1"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner),
        st.builds("({}) ** {}".format, inner, st.sampled_from(["0", "1", "2", "3", "-2", "5"])),
        st.builds("(0.1 + abs({})) ** {}".format, inner, st.sampled_from(["0.5", "1.5", "-0.3", "tanh(z)"])),
        st.builds(
            "{}({})".format, st.sampled_from(["exp", "log", "sqrt", "tanh", "sigmoid", "softplus", "abs", "-"]), inner
        ),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds(
            "where({} {} {}, {}, {})".format, inner, st.sampled_from(["<", ">", "<=", ">="]), inner, inner, inner
        ),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
    ),
    max_leaves=8,
)
X = np.random.default_rng(0).normal(size=(60, 5))
Y = X[:, :3].argmax(axis=1)


def value_and_slope(formula, z, dtype=np.float64):
    return [formula.run(exact.PORTABLE, at, z=np.array([z], dtype))[0] for at in (formula.value, formula.slope)]


@settings(max_examples=600)
@given(EXPRESSIONS, st.sampled_from([-2.31, -0.77, -0.113, 0.217, 0.93, 3.1]))
def test_a_formula_has_pythons_value_and_the_slope_of_finite_differences(text, z):
    try:
        left, middle, right = (float(eval(text, IN_PYTHON | {"z": z + step})) for step in (-1e-6, 0, 1e-6))
    except (ArithmeticError, ValueError):
        assume(False)
    assume(abs(middle) < 1e4 and abs(right - 2 * middle + left) < 1e-9)  # neither a pole nor a kink
    try:
        formula = bp.formula(text)
    except FormulaError as error:
        assume("within ±1e+38" not in str(error))
        raise
    value, slope = value_and_slope(formula, z)
    assert value == pytest.approx(middle, rel=1e-9, abs=1e-9)
    assert slope == pytest.approx((right - left) / 2e-6, rel=1e-5, abs=1e-5)


@settings(max_examples=25)
@given(EXPRESSIONS)
def test_the_compiled_engine_trains_any_activation_as_numpy_does(text):
    try:
        (activation := bp.formula(f"tanh(z + {text})")).as_activation()
    except FormulaError:
        assume(False)
    run = {"hidden": (5,), "activation": activation, "epochs": 1, "batch_size": 60, "dtype": "float64"}
    try:
        expected = bp.fit(X, Y, **run, optimizer=bp.Optimizer("sgd", 0.01), engine="numpy")
    except bp.DivergedError:
        assume(False)
    found = bp.fit(X, Y, **run, optimizer=bp.Optimizer("sgd", 0.01))
    np.testing.assert_allclose(found.parameters, expected.parameters, rtol=1e-7, atol=1e-9)


@settings(max_examples=1500)
@given(
    st.one_of(
        st.text(max_size=30),
        st.lists(
            st.sampled_from(
                [
                    *"zayt()+-*/,.<>=! 012e_",
                    "**",
                    "exp",
                    "where",
                    "max",
                    " if ",
                    " not ",
                    "lambda",
                    "None",
                    "1e38",
                    "1j",
                ]
            ),
            max_size=14,
        ).map("".join),
    )
)
@example("(" * 500 + "z" + ")" * 499)
@example("-" * 999 + "z")
@example("z" + "**z" * 333)
@example("9" * 999)
@example("9 ** 9 ** 9 ** 9")
@example("(z * 1e38) * 1e38")
@example("")
def test_any_text_is_a_formula_or_an_error_that_points_into_it(text):
    try:
        formula = bp.formula(text)
    except FormulaError as error:
        message, shown, pointer = str(error).split("\n")
        assert 1 <= int(re.search(r"at character (\d+)", message)[1]) <= len(text) + 1
        assert pointer.strip() == "^" and len(pointer) <= len(shown) + 1
    else:
        assert Formula.from_json(asdict(formula) | {"steps": list(formula.steps)}) == formula
        assert formula(**dict.fromkeys("zayt", np.ones(3))).shape == (3,)


@pytest.mark.parametrize(
    ("text", "kind", "pointed_at", "said"),
    [
        ("z * sigmod(z)", None, "sigmod", "did you mean sigmoid?"),
        ("z * x", None, "x", "unknown name x: an activation is written in z"),
        ("1 + x", None, "x", "a loss or a metric is written in a and y"),
        ("(z - y) ** 2", LOSS, "z -", "z is the wrong variable"),
        ("a * z", None, "z", "z is the wrong variable: a loss or a metric is written in a and y"),
        ("z ^ 2", None, "^", "a power is written **"),
        ("2z", None, "z", "need an operator"),
        ("z if z > 0 else 0", None, "z if", "write where("),
        ("z + exp", None, "exp", "exp is a function"),
        ("1 + where(z, 1)", None, "where", "where takes 3 arguments, and is given 2"),
        ("z + 1 / 0", None, "1 /", "not a number"),
        ("z * (1 + z", None, "(1", "never closed"),
        ("z.real", None, "z.real", "cannot hold this"),
        ("__import__('os').system('true')", None, "'os", "a formula has no"),
        ("exec(z)", None, "exec", "unknown function exec"),
        ("z" + " + z" * MOST_OPERATIONS + " - 1", ACTIVATION, "z +", "over 100 operations"),
        ("z" + " " * MOST_CHARACTERS + "+ 1", ACTIVATION, " + 1", "longer than 1,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_pointed_at(text, kind, pointed_at, said):
    with pytest.raises(FormulaError) as error:
        bp.formula(text, "f", kind)
    message, shown, pointer = str(error.value).split("\n")
    assert said in message
    assert shown[pointer.index("^") :].startswith(pointed_at)


@pytest.mark.parametrize(
    ("text", "z", "expected"),
    [
        ("where(z > 0, sqrt(z) + log(z), 2 * z)", -1.0, [-2, 2]),
        ("where(z > 0, z ** 1.5 / z, z)", 0.0, [0, 1]),
        ("where(z < 50, exp(z * z), z)", 800.0, [800, 1]),
        ("z + sqrt(max(z, 0))", -3.0, [-3, 1]),
        ("z + sqrt(where(z > 0, z, 0))", -3.0, [-3, 1]),
        ("z * tanh(log(1 + exp(z)))", 1000.0, [1000, 1]),
        ("1 / (1 + exp(-z))", -1000.0, [0, 0]),
        ("abs(z) ** 1.5", 0.0, [0, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_branch_that_is_not_taken_or_a_flat_side_gives_no_nan(text, z, expected, dtype):
    assert value_and_slope(bp.formula(text), z, dtype) == expected


def test_exp_and_log_are_numpys_at_the_ends_of_their_ranges():
    z = np.array([-np.inf, -1.0, 0.0, 1e-300, 1.0, 700.0, 800.0, np.inf, np.nan])
    with np.errstate(all="ignore"):
        for name in ("exp", "log"):
            np.testing.assert_allclose(bp.formula(f"{name}(z)")(z=z), getattr(np, name)(z), rtol=1e-13)


@ENGINES
@pytest.mark.parametrize(("text", "built_in"), [("max(z, 0)", "relu"), ("tanh(z)", "tanh"), ("sigmoid(z)", "sigmoid")])
def test_a_formula_for_a_built_in_activation_gives_its_bits(engine, text, built_in):
    run = {"hidden": (140, 140), "dropout": 0.2, "epochs": 2, "engine": engine}
    own, usual = (bp.fit(X, Y, activation=each, **run) for each in (bp.formula(text), built_in))
    assert own.weights_sha256 == usual.weights_sha256


@ENGINES
@pytest.mark.parametrize(
    ("y", "text", "loss", "output"),
    [
        (Y, "-y * log(a)", "cross_entropy", "softmax"),
        (Y, "(a - y) ** 2 / 2", "squared", "softmax"),
        (Y % 2, "-y * log(a) - (1 - y) * log(1 - a)", "cross_entropy", "sigmoid"),
        (Y % 2, "-y * log(a) - (1 - y) * log(1 - a)", "cross_entropy", "softmax"),
        (X[:, :2] * 3, "where(abs(a - y) < 1, (a - y) ** 2 / 2, abs(a - y) - 0.5)", "huber", "identity"),
    ],
)
def test_a_formula_for_a_built_in_loss_trains_as_that_does(engine, y, text, loss, output):
    run = {"output": output, "epochs": 3, "dtype": "float64", "engine": engine, "valid": (X[:20], y[:20])}
    own, usual = (bp.fit(X, y, loss=each, **run) for each in (bp.formula(text), loss))
    np.testing.assert_allclose(own.parameters, usual.parameters, atol=1e-10)
    assert own.history[-1] == pytest.approx(usual.history[-1])


@ENGINES
def test_a_certain_and_wrong_probability_has_a_finite_loss_and_is_put_right(engine):
    start = {"W1": np.zeros((1, 5)), "b1": np.array([40.0])}
    run = {"hidden": (), "init_weights": start, "optimizer": bp.Optimizer("sgd", 1.0), "epochs": 80, "engine": engine}
    model = bp.fit(X, X[:, 0] > 0, loss=golden.FOCAL, **run)
    assert np.mean(model.predict(X) == (X[:, 0] > 0)) > 0.9


@pytest.mark.parametrize(
    ("target", "output", "positive"),
    [
        (Target("y", [], [500.0, 3.0], [20.0, 0.1]), "identity", 1),
        (Target("y", [], [2.0], [0.5], log_shift=1.0), "identity", 1),
        (Target.numbers(2), "sigmoid", 1),
        *((Target.classes(2), output, positive) for output in ("sigmoid", "softmax") for positive in (0, 1)),
        (Target.classes(4), "softmax", 1),
    ],
)
def test_a_loss_is_in_the_targets_own_terms_and_its_delta_is_its_slope(target, output, positive):
    objective = Objective.of(target, bp.formula("3 * y * (a - y) ** 2 + a ** 3"), output, positive=positive)
    z, other = np.random.default_rng(0).normal(size=(2, 9, objective.units))
    y = np.arange(9) % len(target.labels) if target.labels else target.decode(other)
    answers, wanted = objective.answers(z), objective.wanted_outputs(y, "float64")
    a, truth = (answers, np.eye(len(target.labels))[y]) if target.labels else (answers, y)
    if len(target.labels) == 2:
        a, truth = a[:, [positive]], truth[:, [positive]]
    losses, delta = objective.loss_and_delta(z, wanted)
    np.testing.assert_allclose(losses, (3 * truth * (a - truth) ** 2 + a**3).sum(axis=1))
    np.testing.assert_allclose(objective.losses_of_answers(answers, y), losses)
    steps = 1e-5 * np.eye(objective.units)
    slopes = [objective.loss_and_delta(z + h, wanted)[0] - objective.loss_and_delta(z - h, wanted)[0] for h in steps]
    gain = objective.loss_parameters[1] / objective.loss_parameters[0]
    np.testing.assert_allclose(delta, gain * np.transpose(slopes) / 2e-5, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"activation": "log(z)"}, "no finite value at z = 0"),
        ({"activation": "a - y"}, "is written in a and y, and an activation is written in z"),
        ({"loss": "y * 2"}, "does not depend on the prediction"),
        ({"loss": "where(a > 0.5, 1 - y, y)"}, "can be a metric but not a loss"),
        ({"schedule": "0.5 - t"}, "is -0.001 at t = 0.501"),
    ],
)
def test_a_formula_that_does_not_suit_its_use_is_refused(settings, said):
    given = {name: bp.formula(text) for name, text in settings.items()}
    with pytest.raises(FormulaError, match=said):
        bp.fit(X, Y, optimizer=bp.Optimizer(schedule=given.pop("schedule", "constant")), **given)

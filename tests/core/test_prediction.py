"""Compiled prediction against NumPy's, which other tests check against the definitions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp
from bp.activations import ACTIVATIONS
from bp.engines.compiled.forward import CompiledForward
from bp.prediction import Forward
from tests import compact, golden
from tests.core.test_compiled import WIDTHS, start
from tests.project import OLDER_PROCESSOR, needs_an_older_processor


@st.composite
def cases(draw):
    """Both forward passes of the same networks, and some rows. Some first units have no weights, or all of them."""
    sizes = st.lists(st.integers(1, 9), max_size=2)
    rows = draw(st.sampled_from([1, 5, 13, 530]))
    x = compact.table(rows, draw(st.integers(2, 40)), draw(sizes), draw(sizes), draw(sizes))
    hidden = draw(st.lists(WIDTHS, max_size=3))
    network = bp.Network.of(
        (x.expansion.width, *hidden[: draw(st.integers(0, 1))], *hidden, draw(WIDTHS)),
        draw(st.sampled_from([*ACTIVATIONS, golden.MISH])),
        norm=draw(st.sampled_from([None, None, "layer", "rms"])),
        residual=draw(st.booleans()),
        linear_path=draw(st.booleans()),
        column_scale=draw(st.booleans()),
    )
    random = np.random.default_rng(draw(st.integers(0, 9)))
    weights = list(random.normal(size=(draw(st.integers(1, 3)), network.size)) / 4)
    for each in weights:
        first = network.named(each)["W1"]
        first[random.random(len(first)) < draw(st.sampled_from([0, 0.7, 1]))] = 0
    return CompiledForward(network, weights, x.expansion), Forward(network, weights, x.expansion), x


@given(cases())
def test_it_agrees_with_numpy_and_a_row_has_the_same_bits_alone(case):
    compiled, reference, x = case
    z, expected = compiled(x), reference(x)
    np.testing.assert_allclose(z, expected, atol=1e-10)
    np.testing.assert_allclose(compiled.from_product(reference.product(x)), expected, atol=1e-10)
    np.testing.assert_array_equal(compiled(x[-1:]), z[:, -1:])
    assert compiled(x[:0]).shape == reference(x[:0]).shape


@given(cases(), st.sampled_from([("float64", 1e-10), ("float32", 1e-3)]), st.sampled_from([1, 200]))
def test_mixtures_of_parts_agree_with_numpy(case, precision, mixtures):
    (compiled, reference, x), (dtype, tolerance) = case, precision
    random, start = np.random.default_rng(0), reference.product(x[:3])
    parts = random.normal(size=(len(start), 4, reference.width)) * reference.has_weights
    shares = random.integers(-1, 2, (mixtures, 4))
    found = compiled.from_mixtures(*(each.astype(dtype) for each in (start, parts, shares)))
    np.testing.assert_allclose(found, reference.from_mixtures(start, parts, shares), tolerance, tolerance)


@needs_an_older_processor
@pytest.mark.parametrize("processor", [{}, OLDER_PROCESSOR, {"NUMBA_CPU_NAME": "generic"}])
def test_every_processor_gives_the_pinned_bits(processor):
    code = "import json; from tests import golden; print(json.dumps(golden.predictions()))"
    assert json.loads(start("-c", code, **processor).communicate()[0]) == golden.pinned("predictions")


def test_a_stored_network_whose_layers_do_not_fit_together_is_refused():
    stored = bp.Network.of((3, 4, 2)).to_json()
    stored["blocks"][1]["fields"]["inputs"] = 4000
    with pytest.raises(ValueError, match="as many inputs"):
        bp.Network.from_json(stored)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symkern as sk
from symkern.generated import maximum, minimum, scale


def test_scale_takes_its_parameter_in_every_mode():
    x = np.arange(5.0)
    assert_array_equal(scale(x), x)
    assert_array_equal(scale.jvp((x,), (x + 1,), scale=3), (3 * x, 3 * x + 3))
    assert_array_equal(scale.vjp((x,), x, scale=-2), [-2 * x])
    assert_array_equal(scale.linearize(x, scale=4).vjp(1.0), [[4] * 5])
    assert_array_equal(scale.jacobian(x, scale=5).array, np.full((5, 1, 1), 5))


def test_scale_facts():
    assert (scale.name, scale.params) == ("scale", {"scale": 1.0})
    assert (scale.num_inputs, scale.num_outputs, scale.supports_autograd) == (1, 1, True)
    assert "parameter" in scale.description
    assert scale.output_shapes((2, 3)) == ((2, 3),)
    assert scale.checkpoint_hint is sk.CheckpointHint.CHEAP_REPLAY


@pytest.mark.parametrize(("op", "sign"), [(maximum, 1), (minimum, -1)])
def test_a_tie_is_split_equally(op, sign):
    a, b = sign * np.array([[1.0], [2.0]]), sign * np.array([0.0, 1.0, 3.0])
    share = np.array([[1, 0.5, 0], [1, 1, 0]])
    value, tangent = op.jvp((a, b), (10.0, 100.0))
    assert_array_equal(value, getattr(np, op.name)(a, b))
    assert_array_equal(tangent, 10 * share + 100 * (1 - share))
    g_a, g_b = op.vjp((a, b), 1.0)
    assert_array_equal(g_a, share.sum(axis=1, keepdims=True))
    assert_array_equal(g_b, (1 - share).sum(axis=0))
    assert op.dot_label == op.name


@pytest.mark.parametrize("op", [maximum, minimum])
def test_nan_propagates_from_either_side(op):
    inputs = np.array([np.nan, 1.0]), np.array([1.0, np.nan])
    assert np.isnan([op(*inputs), *op.vjp(inputs, 1.0)]).all()


def test_the_losing_side_has_no_effect():
    assert maximum.jvp((2.0, 1.0), (3.0, np.nan))[1] == 3
    assert maximum.vjp((2.0, -np.inf), np.inf) == (np.inf, 0)
    assert maximum.vjp((np.inf, np.inf), 1.0) == (0.5, 0.5)

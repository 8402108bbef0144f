import numpy as np
import pytest
from numpy.testing import assert_equal
from support import assert_close, compile64, each_kernel, propagate

import symkern as sk


@pytest.mark.parametrize("checkpoint", ["auto", "retain", "replay"])
@pytest.mark.parametrize("items", [1, 19, 20_000])
def test_it_matches_the_op_after_the_inputs_change(checkpoint, items, rng):
    shapes = [(4, 4), (items, 4), (items,)]
    inputs, tangents = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))
    g = rng.normal(size=(items, 4))
    for op in each_kernel(propagate(), n=4):
        copies = [each.copy() for each in inputs]
        linearized = op.linearize(*copies, checkpoint=checkpoint)
        assert_equal(linearized.value, op(*inputs))
        for each in (*copies, linearized.value):
            each[...] = np.nan
        assert_equal(linearized.vjp(g), op.vjp(inputs, g))
        assert_equal(linearized.jvp(*tangents), op.jvp(inputs, tangents)[1])
        assert_equal(linearized.vjp(g, wrt=["t"]), op.vjp(inputs, g, wrt=[2]))


def test_a_larger_batch_of_tangents(rng):
    A, E = rng.normal(size=(3, 3)), rng.normal(size=(9, 3, 3))
    assert_close(sk.ops.expm.linearize(A).jvp(E), sk.ops.expm.jvp((A,), (E,))[1])


def test_auto_follows_the_hint():
    assert sk.ops.expm.linearize(np.eye(2)).checkpoint == "retain"
    assert sk.ops.scale.linearize(1.0).checkpoint == "replay"


def test_must_retain_refuses_replay():
    hint = sk.CheckpointHint.MUST_RETAIN
    op = compile64(sk.define("()->()", name="kept", checkpoint_hint=hint)(lambda x: x * x))
    assert op.linearize(3.0).vjp(1.0) == (6,)
    with pytest.raises(sk.ParamError, match="MUST_RETAIN"):
        op.linearize(3.0, checkpoint="replay")

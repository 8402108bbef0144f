import pytest
from support import propagate

import symkern as sk


def test_register_and_unregister():
    op = propagate()
    assert sk.ops.register(op) is op
    try:
        assert sk.ops.propagate is sk.ops.get("propagate") is op
        assert {"propagate", "expm"} <= set(sk.ops.names())
        with pytest.raises(sk.ParamError, match="already taken"):
            sk.ops.register(op)
    finally:
        sk.ops.unregister("propagate")
    assert not hasattr(sk.ops, "propagate")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sk.ops.get("expn"), "Did you mean 'expm'"),
        (lambda: sk.ops.register(sk.ops.expm), "already taken"),
        (lambda: sk.ops.register(len), "takes an Op"),
        (lambda: sk.ops.unregister("expm"), "built-in"),
        (lambda: sk.ops.unregister("nothing"), "no op 'nothing'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(sk.ParamError, match=message):
        call()

"""SciPy's low-level callables."""

import gc

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import sympy as sp

import symkern as sk
from symkern import symbolic as sy


def test_quad_and_nquad():
    @sk.jit
    @sk.define("(),()->()")
    def ripple(x, k, *, height=1.0):
        return height * x * sp.besselj(0, k * x)

    plain, tall = sk.to_lowlevel(ripple), sk.to_lowlevel(ripple, height=3)
    gc.collect()
    assert isinstance(plain, scipy.LowLevelCallable)
    assert scipy.integrate.quad(tall, 0, 1, args=(2,))[0] == pytest.approx(
        1.5 * scipy.special.j1(2), 1e-12
    )
    expected = scipy.integrate.quad(lambda k: scipy.special.j1(k) / k, 1, 2)[0]
    assert scipy.integrate.nquad(plain, [(0, 1), (1, 2)])[0] == pytest.approx(expected, 1e-12)
    assert np.isnan(scipy.integrate.quad(plain, 0, 1, full_output=True)[0])  # It lacks k.


def test_an_integer_input_and_a_workspace():
    @sk.jit
    @sk.define("(),()->()", integer=["k"])
    def entry(x, k):
        return sy.expm(x * sp.Identity(30))[k, k]

    function = sk.to_lowlevel(entry)
    assert scipy.integrate.quad(function, 0, 1, args=(7,))[0] == pytest.approx(np.e - 1, 1e-12)
    for k in 0.5, 30:
        assert np.isnan(
            scipy.integrate.quad(function, 0, 1, args=(k,), full_output=True, limit=1)[0]
        )


def test_wrong_ops():
    with pytest.raises(sk.ShapeError, match="scalar inputs and one scalar output"):
        sk.to_lowlevel(sk.ops.det)
    with pytest.raises(sk.ParamError, match="unknown parameter 'height'"):
        sk.to_lowlevel(sk.ops.maximum, height=1)
    with pytest.raises(sk.ParamError, match="takes an Op"):
        sk.to_lowlevel(np.sin)
    with pytest.raises(sk.DTypeError, match="needs a real output"):
        sk.to_lowlevel(sk.jit(sk.define("()->()", dtypes=["complex128"])(lambda z: sp.I * z)))

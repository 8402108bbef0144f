"""The language's derivatives of a Python function: ``sy.grad`` and its kin."""

from collections.abc import Callable
from typing import Any

import sympy as sp

from symkern.symbolic.lowering.closures import Closure
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import Shape, entry_count, shape_of
from symkern.symbolic.programs.values import Value
from symkern.symbolic.tracing import abstracted, as_array, calculus, record

Function = Callable[[Any], Any]


def grad(f: Function, x: Any) -> sp.Expr:
    """The gradient at x of a function with a real scalar result, in x's shape."""
    function, x = _applied(f, x)
    return _like(x, _call("grad", calculus.gradient, shape_of(x), function, x))


def jvp(f: Function, x: Any, v: Any) -> tuple[sp.Expr, sp.Expr]:
    """f(x), and its derivative along v."""
    function, x = _applied(f, x)
    tangent = _call("jvp", calculus.jvp, shape_of(function.expr), function, x, as_array(v))
    return _result(function, x), _like(function.expr, tangent)


def vjp(f: Function, x: Any, g: Any) -> tuple[sp.Expr, sp.Expr]:
    """f(x), and the cotangent of x for the cotangent g of that."""
    function, x = _applied(f, x)
    cotangent = _call("vjp", calculus.vjp, shape_of(x), function, x, as_array(g))
    return _result(function, x), _like(x, cotangent)


def jacobian(f: Function, x: Any) -> sp.MatrixExpr:
    """The matrix of f's entries by x's, both flattened row-major."""
    function, x = _applied(f, x)
    shape = calculus.jacobian_shape(shape_of(function.expr), shape_of(x))
    return _like(x, _call("jacobian", calculus.jacobian, shape, function, x))


def hessian(f: Function, x: Any) -> sp.MatrixExpr:
    """The matrix of second derivatives in x's entries, for a function with a scalar result."""

    def scalar(at: Any) -> sp.Basic:
        result = as_array(f(at))
        calculus.require_scalar("a Hessian", shape_of(result))
        return result

    return jacobian(lambda at: jacobian(scalar, at), x)


def _applied(f: Function, x: Any) -> tuple[sp.Lambda, sp.Basic]:
    x = as_array(x)
    function = (lambda at: as_array(f(_like(x, at)))) if callable(f) else f
    return abstracted(function, "x", shape_of(x), [x]), x


def _like(model: sp.Basic, value: sp.Basic) -> sp.Basic:
    """An explicit matrix, with all its methods, if the model is one."""
    is_explicit = isinstance(model, sp.MatrixBase) and entry_count(shape_of(value)).is_Integer
    return sp.Matrix(value.as_explicit()) if is_explicit else value


def _call(name: str, build: Callable[..., Value], shape: Shape, *operands: sp.Basic) -> sp.Expr:
    return record(nodes.call(name, build, shape, *operands))


def _result(function: sp.Lambda, x: sp.Basic) -> sp.Expr:
    def apply(builder: Builder, f: Closure, at: Value) -> Value:
        return f(builder, at)

    return _like(function.expr, _call("apply", apply, shape_of(function.expr), function, x))

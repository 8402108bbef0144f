"""Makes SymPy's constructors record a step, in place of building and rewriting an expression.

SymPy offers an argument no say in what ``sp.exp(x)`` or ``sp.Piecewise(...)`` returns. So while a
definition is traced, a few of its methods are wrapped. A wrapper acts only in the tracing thread,
and only on traced values.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from itertools import takewhile
from typing import Any

import sympy as sp
from sympy.core.function import FunctionClass
from sympy.core.relational import Relational, _Inequality
from sympy.functions.elementary.miscellaneous import MinMaxBase
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.matrices.repmatrix import RepMatrix

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.scalar_nodes import has_kernel, may_be_complex_to_sympy
from symkern.symbolic.lowering.slicing import from_start
from symkern.symbolic.programs.shapes import ONE_BY_ONE, entry_count, shape_of
from symkern.symbolic.tracing.context import listening
from symkern.symbolic.tracing.masks import Mask
from symkern.symbolic.tracing.matrix import TracedMatrix
from symkern.symbolic.tracing.symbols import Step, Traced, on_expressions
from symkern.symbolic.tracing.trace import Content, Trace

Original = Callable[..., Any]
_OPERATOR_MODULES = (__name__, "sympy.core.expr", "sympy.core.decorators")


def _construct(trace: Trace, original: Original, kind: type, *args: Any, **options: Any) -> Any:
    if trace.content(args) == Content.CONSTANTS:
        return original(kind, *args, **options)
    if not trace.eager:
        args = tuple(_without_matrices(trace, each) for each in args)
    is_part = kind in (sp.re, sp.im) and isinstance(args[0], Step)
    if is_part and may_be_complex_to_sympy(trace.builder, args[0].value):
        trace.retrace()  # SymPy has the parts of sqrt(x) and log(x) for a negative x too.
    if issubclass(kind, (MinMaxBase, Relational)):
        args = tuple(each[0, 0] if _is_one_by_one(each) else each for each in args)
    if issubclass(kind, Relational) and _is_entrywise(kind, *args):
        return Mask(kind, args)
    if has_kernel(kind) and not any(getattr(each, "is_Matrix", False) for each in args):
        # This one never evaluates, and takes no option.
        lazily = {} if kind is sp.betainc_regularized else {"evaluate": False}
        as_written = partial(original, kind, *args, **(options | lazily))
        result = trace.recorded(as_written, partial(original, kind, **options), args)
        if result is not None:
            return result
        if issubclass(kind, Relational) and _is_guard(trace, *args):
            with trace.suspended():
                return trace.symbol(trace.lower(as_written()))
    return _opaque(trace, original, kind, *args, **options)


def _is_asked_by_sympy() -> bool:
    """Whether one of its routines builds this relation, and not the definition."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return bool(next(x for x in modules if x not in _OPERATOR_MODULES).startswith("sympy."))


def _is_entrywise(relation: type, *sides: Any) -> bool:
    """Not an equation between two matrices, which may be meant for ``solve``."""
    is_equation = relation in (sp.Eq, sp.Ne) and all(getattr(x, "is_Matrix", False) for x in sides)
    has_matrix = any(isinstance(each, TracedMatrix) for each in sides)
    return has_matrix and not is_equation and not _is_asked_by_sympy()


def _is_guard(trace: Trace, *sides: Any) -> bool:
    """Whether the definition tests for NaN or infinity, which SymPy would decide beforehand. Its
    routines make the same comparisons, and need that decision."""
    is_decided = sides[0] == sides[-1] or any(each in (sp.oo, -sp.oo) for each in sides)
    return is_decided and trace.content(sides) == Content.TRACED_VALUES and not _is_asked_by_sympy()


def _without_matrices(trace: Trace, value: Any) -> Any:
    """A scalar such as a trace as a symbol, which SymPy's routines treat with more care."""
    is_scalar = isinstance(value, sp.Expr) and not value.is_Matrix
    is_ready = is_scalar and _needs_matrices(trace, value)
    return trace.symbol(trace.lower(value)) if is_ready else value


def _is_one_by_one(value: Any) -> bool:
    return isinstance(value, sp.MatrixExpr) and shape_of(value) == ONE_BY_ONE


def _opaque(trace: Trace, original: Original, *args: Any, **options: Any) -> Any:
    """For a routine that is right whatever the traced values stand for."""
    with trace.opaque():
        result = original(*args, **options)
    return trace.settled(result)


def _in_one_piece(trace: Trace, original: Original, whole: Any, *args: Any, **options: Any) -> Any:
    """For one that asks what the traced values in `whole` depend on. Its result is recorded as a
    whole, so that SymPy's rewrites can be undone."""
    with trace.opaque():
        has_traced = bool(whole.atoms(Traced))
    if not has_traced:
        return _opaque(trace, original, whole, *args, **options)
    with trace.suspended():
        return trace.settled(original(whole, *args, **options))


def _on_expressions(trace: Trace, original: Original, *args: Any, **options: Any) -> Any:
    """Elimination must see which entries are 0."""
    matrices = list(takewhile(lambda each: isinstance(each, sp.MatrixBase), args))
    with trace.opaque():
        rest = args[len(matrices) :]
        result = on_expressions(lambda *plain: original(*plain, *rest, **options), *matrices)
    with trace.suspended():
        return result.applyfunc(trace.settled) if result.is_Matrix else trace.settled(result)


def _substitute(trace: Trace, original: Original, whole: Any, *args: Any, **options: Any) -> Any:
    if options.get("simultaneous") and len(args) == 1:
        args = (dict(args[0]),)
        if all(isinstance(old, Traced) for old in args[0]):
            # SymPy's own way leads through new symbols, which recorded steps cannot take.
            return whole.xreplace({old: sp.sympify(new) for old, new in args[0].items()})
    return _in_one_piece(trace, original, whole, *args, **options)


def _differentiate(
    trace: Trace, original: Original, kind: type, expression: Any, *variables: Any, **options: Any
) -> Any:
    with trace.suspended():
        named = (_without_matrices(trace, each) for each in variables)
        written = original(kind, expression, *named)
        if not (options.get("evaluate") and isinstance(written, sp.Derivative)):
            return written
        symbols = [symbol for symbol, _ in written.variable_count]
        if any(isinstance(symbol, TracedMatrix) for symbol in symbols):
            return trace.symbol(trace.lower(written))
        for symbol in symbols:
            _require_no_running_index(written.expr, symbol)
        # SymPy's rules for matrix expressions are incomplete.
        plain = written.expr.replace(
            partial(_needs_matrices, trace), lambda part: trace.symbol(trace.lower(part))
        )
        return trace.settled(original(kind, plain, *written.variable_count, **options))


def _evaluate_derivative(
    trace: Trace, original: Original, derivative: sp.Derivative, **hints: Any
) -> Any:
    if trace.content(derivative) != Content.TRACED_VALUES:
        return original(derivative, **hints)
    return sp.diff(derivative.expr, *derivative.variable_count)


def _needs_matrices(trace: Trace, node: sp.Basic) -> bool:
    if isinstance(node, (Traced, sp.MatrixBase, sp.Tuple, sp.Lambda)):
        return False
    has_matrix = any(isinstance(each, sp.MatrixExpr) for each in (node, *node.args))
    return has_matrix and trace.content(node) == Content.TRACED_VALUES


def _require_no_running_index(expression: sp.Basic, symbol: sp.Basic) -> None:
    if isinstance(symbol, MatrixElement) and isinstance(matrix := symbol.parent, Traced):
        others = (each for each in expression.free_symbols - {matrix} if isinstance(each, Traced))
        entries = matrix.free_symbols
        shown = expression.xreplace(dict.fromkeys(expression.atoms(MatrixElement), sp.Dummy()))
        if any(
            each in shown.free_symbols and (each in entries or matrix in each.free_symbols)
            for each in others
        ):
            raise DefinitionError(
                f"cannot differentiate in {symbol}. Take the entry of the gradient: "
                f"sp.diff(f, {matrix})[{symbol.i}, {symbol.j}]."
            )


def _take_apart(trace: Trace, original: Original, whole: Any) -> Any:
    """It goes by the class, and so asks a step nothing."""
    if isinstance(whole, Step):
        trace.retrace()
    return original(whole)


def _coefficient(
    trace: Trace, original: Original, whole: sp.Expr, of: Any, *args: Any, **options: Any
) -> Any:
    """It never asks what a factor depends on."""
    _require_in_sight(whole, [of])
    return original(whole, of, *args, **options)


def _integrate(trace: Trace, original: Original, integral: sp.Integral, **hints: Any) -> Any:
    _require_in_sight(integral.function, integral.variables)
    return original(integral, **hints)


def _require_in_sight(expression: sp.Basic, symbols: Sequence[Any]) -> None:
    for each in expression.free_symbols:
        if isinstance(each, Traced) and each not in symbols:
            each.require_independent(symbols)


def _index(trace: Trace, original: Original, matrix: sp.MatrixExpr, key: Any) -> Any:
    """SymPy's blocks and diagonals compare a negative index as it is."""
    is_traced = trace.content(matrix) == Content.TRACED_VALUES
    if is_traced and (recorded := trace.attempt(matrix)) is not None:
        is_flat = not isinstance(key, (tuple, slice)) and 1 not in matrix.shape
        key = divmod(key, matrix.cols) if is_flat else key
        return recorded[key]
    sizes = shape_of(matrix) if isinstance(key, tuple) else (entry_count(shape_of(matrix)),)
    keys = [
        from_start(at, size) if isinstance(at, (int, sp.Integer)) else at
        for at, size in zip(key if isinstance(key, tuple) else (key,), sizes, strict=True)
    ]
    return _opaque(trace, original, matrix, tuple(keys) if isinstance(key, tuple) else keys[0])


def _index_explicit(trace: Trace, original: Original, matrix: sp.MatrixBase, key: Any) -> Any:
    if not any(isinstance(at, Traced) for at in (key if isinstance(key, tuple) else (key,))):
        return original(matrix, key)
    return trace.symbol(trace.lower(matrix))[key]


def _join(trace: Trace, original: Original, matrix: sp.MatrixBase, other: Any) -> Any:
    """An explicit matrix joins only its like."""
    if isinstance(other, TracedMatrix):
        return getattr(trace.symbol(trace.lower(matrix)), original.__name__)(other)
    return original(matrix, other)


_HOOKS: list[tuple[type, str, Callable[..., Any]]] = [
    (FunctionClass, "__call__", _construct),
    *(
        (each, "__new__", _construct)
        for each in (sp.Add, sp.Mul, sp.Pow, sp.Eq, sp.Ne, _Inequality)
    ),
    (sp.Derivative, "__new__", _differentiate),
    (sp.Basic, "subs", _substitute),
    (sp.Basic, "xreplace", _in_one_piece),
    (sp.Sum, "__new__", _opaque),
    *((each, "doit", _opaque) for each in (sp.MatAdd, sp.MatMul, sp.Trace)),
    (sp.Sum, "doit", _in_one_piece),
    (sp.Derivative, "doit", _evaluate_derivative),
    (sp.Integral, "doit", _integrate),
    *((each, "make_args", _take_apart) for each in (sp.Add, sp.Mul)),
    (sp.Expr, "coeff", _coefficient),
    *((sp.MatrixBase, name, _on_expressions) for name in ("det", "inv", "solve", "pow")),
    (sp.MatrixExpr, "__getitem__", _index),
    (RepMatrix, "__getitem__", _index_explicit),
    *((sp.MatrixBase, name, _join) for name in ("row_join", "col_join")),
]


def _wrapped(owner: type, name: str, hook: Callable[..., Any]) -> Any:
    original = type.__call__ if name == "__call__" else getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **options: Any) -> Any:
        trace = listening()
        return hook(trace, original, *args, **options) if trace else original(*args, **options)

    return staticmethod(wrapper) if name in ("__new__", "make_args") else wrapper


_lock = threading.Lock()
_traces = 0
_originals = [(owner, name, vars(owner).get(name)) for owner, name, _ in _HOOKS]
_wrappers = [(owner, name, _wrapped(owner, name, hook)) for owner, name, hook in _HOOKS]


@contextmanager
def installed() -> Iterator[None]:
    """The hooks are in place for as long as any thread traces."""
    _count_trace(1)
    try:
        yield
    finally:
        _count_trace(-1)


def _count_trace(change: int) -> None:
    global _traces
    with _lock:
        before, _traces = _traces, _traces + change
        if before and _traces:
            return
        for owner, name, attribute in _wrappers if _traces else _originals:
            if attribute is None:
                delattr(owner, name)
            else:
                setattr(owner, name, attribute)

"""Says in a user's terms what has gone wrong in a definition."""

from collections.abc import Iterator
from contextlib import contextmanager

from symkern.core.errors import DefinitionError, SymkernError
from symkern.symbolic.tracing.masks import MASK_HINT

_LOOP = (
    "A Python loop over a size needs an integer in the signature. To stop at an input k, "
    "run over all and write sy.where(i < k, term, 0)."
)

# Names of NumPy's and SciPy's that the language lacks.
_SPELLINGS = {
    "mean": "sy.sum(A) / (A.rows * A.cols)",
    "flatten": "A.reshape(-1)",
    "ravel": "A.reshape(-1)",
    "diagonal": "sp.DiagonalOf(A)",
    "concatenate": "sy.vstack",
    "gammaln": "sp.loggamma",
    "expit": "sy.sigmoid",
    "logit": "sp.log(p) - sy.log1p(-p)",
    "xlog1py": "sy.xlogy(x, 1 + y), or x * sy.log1p(y)",
    "softmax": "(v - sy.logsumexp(v)).applyfunc(sp.exp)",
    "log_softmax": "v - sy.logsumexp(v)",
    **{name: f"sp.{name}(x), or A.applyfunc(sp.{name})" for name in ("exp", "log", "sqrt")},
}

# What Python or SymPy says when a definition treats a symbol as a number, and what to do.
_HINTS = {
    "truth value": "Python's `if` cannot test a symbol. Use sp.Piecewise or sy.where.",
    "not comparable": "Use sy.elementwise for a matrix.",
    "to float": "Use SymPy's functions (sp.sin), not those of math or NumPy.",
    "ufunc": "Use SymPy's functions (sp.sin) and symkern's (sy.sum), not those of math or NumPy.",
    "derivative wrt": "diff takes an input or an entry. At a computed point, use sy.grad(f, x).",
    "Improper variable list": "Give the variables as list(x), or use sy.hessian.",
    "list indices must be": "To index a list by a value, make it a matrix: sp.Matrix(list)[k].",
    "are valid indices": "To index an array by a value, write sy.constant(array)[k].",
    "as an integer": _LOOP,
    "to int": _LOOP,
    "no attribute 'H'": "For one of SymPy's own matrix expressions, write .adjoint().",
    "no attribute 'dot'": "For one of SymPy's own matrix expressions, write sy.dot.",
    "no attribute 'norm'": "For one of SymPy's own matrix expressions, write sy.norm.",
    **{
        f"no attribute '{name}'": f"Write sy.{name}(A, ...)."
        for name in ("sum", "prod", "max", "min", "argmax", "argmin", "cumsum", "reshape")
    },
    "no attribute 'row_join'": "For one of SymPy's own matrix expressions, write sy.hstack.",
    "no attribute 'col_join'": "For one of SymPy's own matrix expressions, write sy.vstack.",
    **{f"no attribute '{name}'": f"Write {spelling}." for name, spelling in _SPELLINGS.items()},
    "Scalar' object is not subs": "A scalar has no entries. The function of sy.odeint is f(t, y).",
    "round symbolic": "Write sp.floor(x + 0.5).",
    "argument 'b'": "Add the logarithms of the weights to the terms.",
    "'keepdims'": "One axis leaves a column, and sy.elementwise broadcasts that or its .T.",
    **dict.fromkeys(("`Mask`", "'Mask'"), MASK_HINT),
    "has no len()": "The sizes of a matrix are A.rows and A.cols.",
    "for ^": "Write ** for a power.",
    "is not an integer": "For a named size, write sp.Identity(n) or sp.ZeroMatrix(m, n).",
}


@contextmanager
def defining(name: str) -> Iterator[None]:
    """Turn whatever goes wrong into a DefinitionError that names the op."""
    try:
        yield
    except SymkernError as error:
        raise DefinitionError(f"{name}: {error}").with_traceback(
            error.__traceback__
        ) from error.__cause__
    except Exception as error:
        hint = next((hint for sign, hint in _HINTS.items() if sign in str(error)), "")
        cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        raise DefinitionError(f"{name}: {cause}. {hint}".strip()) from error

"""Signatures in NumPy's generalized-ufunc notation, and arithmetic on their sizes."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from symkern.core.errors import DefinitionError

Dim = int | str
"""An integer, a size name such as ``"n"``, or a polynomial such as ``"n + k"``, in which
``min(m, n)`` may be a factor."""

_POLYNOMIAL_NODES = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.BinOp, ast.UnaryOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Pow, ast.USub, ast.Call),
)
# One argument's dimensions, which may hold one more level of parentheses.
_GROUP = r"\(((?:[^()]|\([^()]*\))*)\)"
_SIDE = rf"{_GROUP}(?:,{_GROUP})*"
_SMALLEST = "#min"
"""No size has this name, although one may be called min."""


@lru_cache(maxsize=4096)
def _compile_polynomial(text: str) -> CodeType:
    tree = ast.parse(text, mode="eval")
    for node in ast.walk(tree):
        if not isinstance(node, _POLYNOMIAL_NODES) or (
            isinstance(node, ast.Constant) and type(node.value) is not int
        ):
            raise SyntaxError(f"{text!r} is not a polynomial")
        if isinstance(node, ast.Call):
            if ast.unparse(node.func) != "min" or len(node.args) < 2:
                raise SyntaxError(f"{text!r} has a call other than min(a, b)")
            node.func = ast.copy_location(ast.Name(_SMALLEST, ast.Load()), node)
    return compile(tree, "<dimension>", "eval")


def evaluate(dim: Dim, sizes: Mapping[str, Any], smallest: Callable[..., Any] = min) -> Any:
    """The value of a dimension. The sizes are integers, or symbols that `smallest` takes."""
    if isinstance(dim, int):
        return dim
    return eval(_compile_polynomial(dim), {"__builtins__": {}, _SMALLEST: smallest}, sizes)


def names_in(dim: Dim) -> tuple[str, ...]:
    """The size names that a dimension mentions."""
    names = () if isinstance(dim, int) else _compile_polynomial(dim).co_names
    return tuple(name for name in names if name != _SMALLEST)


def has_min(dim: Dim) -> bool:
    return isinstance(dim, str) and _SMALLEST in _compile_polynomial(dim).co_names


def is_name(dim: Dim) -> bool:
    return names_in(dim) == (dim,)


def format_dims(dims: tuple[Dim, ...]) -> str:
    """One argument's dimensions as a signature spells them."""
    return "(" + ",".join(str(dim).replace(" ", "") for dim in dims) + ")"


class Signature(NamedTuple):
    """The dimensions of one item of each input and each output."""

    inputs: tuple[tuple[Dim, ...], ...]
    outputs: tuple[tuple[Dim, ...], ...]

    @classmethod
    def parse(cls, text: str) -> "Signature":
        """Read a signature such as ``"(m,n),(n)->(m)"``."""
        if not isinstance(text, str):
            raise DefinitionError(
                f'a signature is a string such as "(n,n)->(n,n)", got {type(text).__name__}'
            )
        sides = "".join(text.split()).split("->")
        if len(sides) != 2 or not all(re.fullmatch(_SIDE, side) for side in sides):
            raise DefinitionError(f'signature {text!r} is not of the form "(m,n),(n),()->(m)"')
        inputs, outputs = (
            tuple(_parse_dims(group, text) for group in re.findall(_GROUP, side)) for side in sides
        )
        signature = cls(inputs, outputs)
        for name in (x for dims in (*inputs, *outputs) for dim in dims for x in names_in(dim)):
            if name not in signature.size_names:
                raise DefinitionError(
                    f"signature {text!r}: no input has the size {name!r} as a dimension of its own"
                )
        return signature

    @property
    def size_names(self) -> tuple[str, ...]:
        """The named sizes, in order of appearance."""
        dims = (dim for dims in self.inputs for dim in dims)
        return tuple(dict.fromkeys(str(dim) for dim in dims if is_name(dim)))

    def __str__(self) -> str:
        return "->".join(",".join(map(format_dims, side)) for side in self)


def _parse_dims(group: str, text: str) -> tuple[Dim, ...]:
    parts = re.split(r",(?![^()]*\))", group) if group else []
    if len(parts) > 3:
        raise DefinitionError(
            f"signature {text!r}: an item is a scalar, a vector, a matrix or a stack of matrices, "
            f"got ({group}). Leave batch axes out of the signature."
        )
    dims = tuple(int(part) if part.isdecimal() else part for part in parts)
    for dim in dims:
        try:
            names_in(dim)
        except SyntaxError:
            raise DefinitionError(
                f"signature {text!r}: {dim!r} is not a name, an integer or a polynomial in names "
                "and their min"
            ) from None
    return dims

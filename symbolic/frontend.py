"""The two ways to make a Definition: from a function, and from finished expressions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Unpack

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.core.interface import DTYPES, MODES, CheckpointHint, Interface, Slot
from symkern.core.signature import Dim, Signature
from symkern.symbolic import options as checks
from symkern.symbolic.definition import Definition, as_outputs, defining, lower_outputs
from symkern.symbolic.domains import check_domain
from symkern.symbolic.language import Auxiliary
from symkern.symbolic.lowering.scope import SYMBOL_TYPES
from symkern.symbolic.lowering.slicing import take
from symkern.symbolic.names import Namespace
from symkern.symbolic.nodes import describe
from symkern.symbolic.options import Options
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.program import Program
from symkern.symbolic.shapes import Shape, from_dims, shape_of, to_dim
from symkern.symbolic.tracing import Trace, to_sympy
from symkern.symbolic.values import Variable

_RESERVED_PARAMETERS = ("out", "wrt", "mode", "checkpoint", "dtype", "axes")


def define(
    signature: str,
    *,
    name: str | None = None,
    outputs: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Callable[[Callable[..., Any]], Definition]:
    """Turn a function of SymPy values into a Definition.

    `signature` gives the shapes of one item, as in ``"(n,n),(n),()->(n)"``. Positional
    arguments are the inputs, keyword-only ones are parameters, and the docstring is the
    description. The options are listed in docs/reference.md.
    """
    parsed = Signature.parse(signature)

    def decorate(function: Callable[..., Any]) -> Definition:
        op_name = getattr(function, "__name__", "op") if name is None else name
        trace = Trace()
        with defining(op_name), trace.active():
            input_names, params = _arguments_of(function)
            if len(input_names) != len(parsed.inputs):
                raise DefinitionError(
                    f"the signature has {len(parsed.inputs)} inputs, "
                    f"but the function takes {len(input_names)}"
                )
            inputs = list(map(trace.argument, input_names, map(from_dims, parsed.inputs)))
            returned = function(*inputs, **{each: trace.argument(each, ()) for each in params})
            description = inspect.cleandoc(function.__doc__ or "")
            return _finish(op_name, description, trace, parsed, params, returned, outputs, options)

    return decorate


def from_sympy(
    name: str,
    args: Any,
    outputs: Any,
    *,
    description: str = "",
    output_names: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Definition:
    """Make a Definition from expressions that already exist, as ``lambdify`` takes them.

    Each of `args` is a Symbol, a MatrixSymbol, or a list or Matrix of symbols; a dict names
    them. `outputs` is an expression or a matrix, or a tuple of those. A column is a vector.
    """
    trace = Trace()
    with defining(name), trace.active():
        inputs = []
        for input_name, argument in _named_arguments(args).items():
            variable = trace.builder.add_input(input_name, shape_of(argument))
            _bind(trace, argument, variable)
            inputs.append(_dims_of(variable.shape))
        returned = tuple(map(_as_matrix, outputs if isinstance(outputs, tuple) else (outputs,)))
        plain = (each.expression if isinstance(each, Auxiliary) else each for each in returned)
        shapes = (trace.lower(each).shape for each in plain)
        # Parsing checks that each size is a name, and that the inputs have those of the outputs.
        signature = Signature.parse(str(Signature(tuple(inputs), tuple(map(_dims_of, shapes)))))
        return _finish(name, description, trace, signature, {}, returned, output_names, options)


def _finish(
    name: str,
    description: str,
    trace: Trace,
    signature: Signature,
    params: Mapping[str, float],
    returned: Any,
    output_names: Sequence[str] | None,
    options: Options,
) -> Definition:
    if not isinstance(name, str) or not name or not isinstance(description, str):
        raise DefinitionError("an op's name and description are strings, and the name is not empty")
    checks.known_names("the options", list(options), list(Options.__annotations__))
    names = [variable.name for variable in trace.builder.inputs[: len(signature.inputs)]]
    checks.known_names("real", options.get("real", ()), names)
    nondiff = checks.known_names("nondiff", options.get("nondiff", ()), names)
    inputs = tuple(map(Slot, names, signature.inputs, (each not in nondiff for each in names)))

    returned = as_outputs(returned)
    outputs = _output_slots(signature, returned, output_names)
    values = lower_outputs(trace, returned, outputs)
    for value, slot in zip(values[::-1], outputs[::-1], strict=True):
        if isinstance(value, Variable) and trace.builder.producer(value):
            value.name = slot.name
    forward = trace.builder.finish(name, values)
    _require_known_sizes(forward, signature)

    expensive = any(statement.primitive.expensive for statement in forward.statements)
    derived = CheckpointHint.EXPENSIVE_REPLAY if expensive else CheckpointHint.CHEAP_REPLAY
    hint = checks.checkpoint_hint(options.get("checkpoint_hint") or derived)
    requirements = tuple(map(str, trace.builder.requirements))
    interface = Interface(name, description, inputs, outputs, params, requirements, hint)

    domain = options.get("domain") or {}
    checks.known_names("domain", list(domain), names)
    return Definition(
        interface,
        forward,
        checks.build_options(
            interface,
            options.get("sizes") or (),
            options.get("dtypes", DTYPES),
            options.get("modes", MODES),
        ),
        {
            slot.name: check_domain(slot, domain[slot.name])
            for slot in inputs
            if slot.name in domain
        },
    )


def _output_slots(signature: Signature, returned: Sequence[Any], names: Any) -> tuple[Slot, ...]:
    count = len(signature.outputs)
    if names is None:
        names = ["output"] if count == 1 else [f"output{at}" for at in range(count)]
    names = checks.as_list(names)
    if (
        not all(isinstance(name, str) for name in names)
        or not len(names) == len(set(names)) == count
    ):
        raise DefinitionError(f"the outputs need {count} different names, got {names!r}")
    marked = {at for at, each in enumerate(returned) if isinstance(each, Auxiliary)}
    return tuple(
        Slot(name, dims, differentiable=at not in marked, auxiliary=at in marked)
        for at, (name, dims) in enumerate(zip(names, signature.outputs, strict=True))
    )


def _require_known_sizes(forward: Program, signature: Signature) -> None:
    extents = {size for each in forward.statements for size in _extents(each.primitive)}
    for symbol in sp.Tuple(*extents).free_symbols:
        if symbol.name not in signature.size_names:
            raise DefinitionError(f"the size or index {symbol} is not a size of any input")


def _extents(primitive: Primitive) -> list[sp.Expr]:
    arguments = () if isinstance(primitive, Elementwise) else vars(primitive).values()
    return [each for each in sp.flatten(arguments, cls=tuple) if isinstance(each, sp.Expr)]


def _arguments_of(function: Callable[..., Any]) -> tuple[list[str], dict[str, float]]:
    inputs, params = [], {}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            raise DefinitionError(
                f"each input and parameter needs a name of its own, got {argument}"
            )
        if argument.kind is not argument.KEYWORD_ONLY:
            inputs.append(name)
        elif name in _RESERVED_PARAMETERS:
            raise DefinitionError(f"the parameter name {name!r} is reserved for calls")
        elif not isinstance(argument.default, (Real, sp.Number, sp.NumberSymbol)):
            raise DefinitionError(f"the parameter {name} needs a real number as its default")
        else:
            params[name] = float(argument.default)
    return inputs, params


def _named_arguments(args: Any) -> dict[str, sp.Basic]:
    if isinstance(args, (set, frozenset, sp.FiniteSet)):
        raise DefinitionError("the arguments are a set, which has no order. Pass a list.")
    if isinstance(args, Mapping):
        named = {str(name): _as_matrix(argument) for name, argument in args.items()}
    else:
        named, fallback = {}, Namespace()
        for at, argument in enumerate(
            map(_as_matrix, [args] if isinstance(args, SYMBOL_TYPES) else args)
        ):
            name = _name_of(argument) or f"arg{at}"
            while name in named:
                name = fallback.claim(name)
            named[name] = argument
    if not named:
        raise DefinitionError("an op needs at least one argument")
    return named


def _name_of(argument: sp.Basic) -> str:
    if isinstance(argument, sp.Derivative):
        return f"{_name_of(argument.expr)}_{'d' * (int(argument.derivative_count) - 1)}dot"
    return str(argument.name) if isinstance(argument, SYMBOL_TYPES) else ""


def _as_matrix(value: Any) -> Any:
    """A list as a Matrix, a flat one as a column."""
    if isinstance(value, (set, frozenset)):
        raise DefinitionError("an argument is a set, which has no order. Pass a list.")
    if isinstance(value, Auxiliary):
        return Auxiliary(_as_matrix(value.expression))
    if isinstance(value, (list, tuple, sp.Tuple)):
        for entry in sp.flatten(value, cls=list):
            if isinstance(entry, str):
                to_sympy(entry)  # Raises: Matrix would run it as code.
        return sp.ImmutableMatrix(value)
    return to_sympy(value)


def _bind(trace: Trace, argument: sp.Basic, variable: Variable) -> None:
    """Let the argument's symbols stand for the input, or for its entries."""
    if isinstance(argument, sp.MatrixBase):
        positions = [
            (row, column) for row in range(argument.rows) for column in range(argument.cols)
        ]
        bindings = [(argument[at], take(trace.builder, variable, *at)) for at in positions]
    else:
        bindings = [(argument, variable)]
    for symbol, value in bindings:
        if not isinstance(symbol, SYMBOL_TYPES):
            raise DefinitionError(f"an argument is made of symbols, got {describe(symbol)}")
        if symbol in trace.scope.symbols:
            raise DefinitionError(f"the symbol {symbol} appears twice in the arguments")
        if isinstance(value, Variable) and value is not variable:
            value.name = _name_of(symbol)
        trace.scope.symbols[symbol] = value


def _dims_of(shape: Shape) -> tuple[Dim, ...]:
    return tuple(map(to_dim, shape[:1] if shape[1:] == (1,) else shape))

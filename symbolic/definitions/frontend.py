"""The two ways to make a Definition: from a function, and from finished expressions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Unpack

import sympy as sp
from sympy.tensor.array.expressions import ArrayElement, ArraySymbol

from symkern.core.errors import DefinitionError
from symkern.core.interface import (
    DEFAULT_MODES,
    REAL_DTYPES,
    CheckpointHint,
    Interface,
    Slot,
    field_of,
)
from symkern.core.signature import Dim, Signature
from symkern.symbolic.definitions import options as checks
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.definition import Definition
from symkern.symbolic.definitions.domains import check_domain
from symkern.symbolic.definitions.failures import defining
from symkern.symbolic.definitions.options import Options
from symkern.symbolic.definitions.variants import (
    Variant,
    as_outputs,
    declared_input,
    lower_outputs,
    needs_complex_dtype,
)
from symkern.symbolic.differentiation.linearization import linearize
from symkern.symbolic.differentiation.tangents import not_holomorphic_in
from symkern.symbolic.language.functions import Auxiliary
from symkern.symbolic.lowering.scope import SYMBOL_TYPES
from symkern.symbolic.lowering.slicing import take
from symkern.symbolic.primitives.base import FACTORIZATION_COST, Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.scalars import POLYGAMMA
from symkern.symbolic.primitives.special import Special
from symkern.symbolic.programs.continuation import continued
from symkern.symbolic.programs.names import Namespace
from symkern.symbolic.programs.nesting import lengths_in
from symkern.symbolic.programs.nodes import describe
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import Shape, extent, shape_of, to_dim
from symkern.symbolic.programs.values import Variable
from symkern.symbolic.tracing import Trace, as_array, traced

_RESERVED_PARAMETERS = ("out", "wrt", "mode", "checkpoint", "dtype", "axes")


class _Traced(NamedTuple):
    signature: Signature
    params: Mapping[str, float]
    returned: Sequence[Any]


_Test = Callable[[str], bool]
_Run = Callable[[Trace, _Test, _Test], _Traced]
"""Records a definition in a trace, given which of its inputs are complex, and which integers."""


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

        def run(trace: Trace, is_complex: _Test, is_integer: _Test) -> _Traced:
            input_names, params = _arguments_of(function)
            if len(input_names) != len(parsed.inputs):
                raise DefinitionError(
                    f"the signature has {len(parsed.inputs)} inputs, "
                    f"but the function takes {len(input_names)}"
                )
            names = input_names + [slot.name for slot in _output_slots(parsed, (), outputs)]
            checks.known_names("integer", options.get("integer", ()), names)  # Before it is missed.
            inputs = [
                declared_input(trace, each, dims, is_complex(each), is_integer(each))
                for each, dims in zip(input_names, parsed.inputs, strict=True)
            ]
            settings = {each: trace.argument(each, ()) for each in params}
            fixed = [*checks.as_list(options.get("nondiff", ())), *params]
            trace.fixed_inputs = sum(x.sources for x in trace.builder.inputs if x.name in fixed)
            return _Traced(parsed, params, as_outputs(function(*inputs, **settings)))

        description = inspect.cleandoc(function.__doc__ or "")
        return _definition(op_name, description, run, outputs, options)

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

    Each of `args` is a Symbol, a MatrixSymbol, an IndexedBase, an ArraySymbol, or a list, Matrix or
    Array of symbols; a dict names them. `outputs` is an expression or a matrix, or a tuple of
    those. A column is a vector.
    """

    def run(trace: Trace, is_complex: _Test, is_integer: _Test) -> _Traced:
        trace.is_suspended = True  # The expressions are finished.
        inputs = []
        for input_name, argument in _named_arguments(args).items():
            symbols = list(argument) if isinstance(argument, sp.MatrixBase) else [argument]
            # SymPy has already simplified by a symbol's assumptions.
            real = not is_complex(input_name) or all(each.is_extended_real for each in symbols)
            variable = trace.builder.add_input(
                input_name, _shape_of(argument), not real, integer=is_integer(input_name)
            )
            _bind(trace, argument, variable)
            inputs.append(_dims_of(variable.shape))
        returned = _listed_outputs(outputs)
        plain = (each.expression if isinstance(each, Auxiliary) else each for each in returned)
        shapes = (trace.lower(each).shape for each in plain)
        # Parsing checks that each size is a name, and that the inputs have those of the outputs.
        signature = Signature.parse(str(Signature(tuple(inputs), tuple(map(_dims_of, shapes)))))
        return _Traced(signature, {}, returned)

    return _definition(name, description, run, output_names, options)


def _definition(
    name: str, description: str, run: _Run, output_names: Sequence[str] | None, options: Options
) -> Definition:
    with defining(name):
        if not isinstance(name, str) or not name or not isinstance(description, str):
            raise DefinitionError(
                "an op's name and description are strings, and the name is not empty"
            )
        checks.known_names("the options", list(options), list(Options.__annotations__))
        dtypes = checks.dtype_names(options.get("dtypes", REAL_DTYPES))
        retrace = partial(_variant, name, description, run, output_names, options)
        variants = {field: retrace(field) for field in dict.fromkeys(map(field_of, dtypes))}
        interface = variants[field_of(dtypes[0])].interface
        sizes, domain = options.get("sizes") or (), options.get("domain") or {}
        checks.known_names("domain", list(domain), [slot.name for slot in interface.inputs])
        build_options = checks.build_options(
            interface,
            sizes,
            dtypes,
            options.get("modes", DEFAULT_MODES),
            options.get("complex_sizes", sizes),
        )
        domains = {
            slot.name: check_domain(slot, domain[slot.name])
            for slot in interface.inputs
            if slot.name in domain
        }
        return Definition(Blueprint(variants, variants, build_options, domains, retrace))


def _variant(
    name: str,
    description: str,
    run: _Run,
    output_names: Sequence[str] | None,
    options: Options,
    field: str,
) -> Variant:
    real = checks.as_list(options.get("real", ()))
    integer = [_name_of(x) or x for x in checks.as_list(options.get("integer", ()))]

    def record(trace: Trace) -> tuple[_Traced, tuple[Slot, ...], Program, Sequence[sp.Expr]]:
        result = run(
            trace,
            lambda each: field == "complex" and each not in real + integer,
            integer.__contains__,
        )
        slots = _output_slots(result.signature, result.returned, output_names)
        values = lower_outputs(trace, result.returned, slots)
        values = [
            trace.builder.as_index(x, f"the output {slot.name}") if slot.name in integer else x
            for slot, x in zip(slots, values, strict=True)
        ]
        program = trace.finish(name, values)
        if field == "real" and needs_complex_dtype(program):
            trace.retrace()  # SymPy may find a real form, as 1 for exp(I x) exp(-I x).
        elif field == "real" and program.has_complex_values:
            program = continued(program)
        return result, slots, program, list(trace.builder.requirements)

    (signature, params, _), outputs, forward, requirements = traced(record)
    values = forward.outputs
    for value, slot in zip(values[::-1], outputs[::-1], strict=True):
        if isinstance(value, Variable) and value not in forward.inputs:
            value.name = slot.name
    _require_known_sizes(forward, signature)

    names = [variable.name for variable in forward.inputs[: len(signature.inputs)]]
    checks.known_names("real", real, names)
    nondiff = checks.known_names("nondiff", options.get("nondiff", ()), names)
    nondiff += checks.known_names("integer", integer, names + [slot.name for slot in outputs])
    inputs = tuple(
        Slot(
            each.name,
            dims,
            each.name not in nondiff,
            is_real=not each.is_complex,
            is_integer=each.integer,
        )
        for each, dims in zip(forward.inputs, signature.inputs, strict=False)
    )
    pairs = [
        (
            slot._replace(differentiable=False, auxiliary=True, is_integer=True)
            if x.integer
            else slot,
            x,
        )
        for slot, x in zip(outputs, values, strict=True)
    ]
    conjugated = not_holomorphic_in(
        forward, [value for slot, value in pairs if slot.differentiable]
    )
    is_costly = any(each.primitive.cost >= FACTORIZATION_COST for each in forward.statements)
    derived = CheckpointHint.EXPENSIVE_REPLAY if is_costly else CheckpointHint.CHEAP_REPLAY
    interface = Interface(
        name,
        description,
        inputs,
        tuple(slot._replace(is_real=not value.is_complex) for slot, value in pairs),
        params,
        tuple(map(str, requirements)),
        checks.checkpoint_hint(options.get("checkpoint_hint") or derived),
        tuple(each.name for each in conjugated),
        has_loops=bool(forward.bodies),
        lengths=lengths_in(forward, signature.size_names),
    )
    if any(map(_has_varying_order, forward.every_statement())):
        linearize(forward, interface, ["jvp"])  # It refuses one that would need a derivative.
    return Variant(interface, forward)


def _has_varying_order(statement: Statement) -> bool:
    _, primitive, operands = statement
    partials = (
        primitive.partials(len(operands))
        if primitive is POLYGAMMA or isinstance(primitive, Special)
        else ()
    )
    return any(x is None and each.sources for x, each in zip(partials, operands, strict=False))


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
    extents = {size for each in forward.every_statement() for size in _extents(each.primitive)}
    for symbol in sp.Tuple(*extents).free_symbols:
        if symbol.name not in signature.size_names:
            raise DefinitionError(f"the size or index {symbol} is not a size of any input")


def _extents(primitive: Primitive) -> list[sp.Expr]:
    arguments = () if isinstance(primitive, Elementwise) else primitive.arguments().values()
    return [each for each in sp.flatten(arguments, cls=tuple) if isinstance(each, sp.Expr)]


def _arguments_of(function: Callable[..., Any]) -> tuple[list[str], dict[str, float]]:
    inputs, params = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise DefinitionError(
                f"each input and parameter needs a name of its own, got {parameter}"
            )
        if parameter.kind is not parameter.KEYWORD_ONLY:
            inputs.append(name)
        elif name in _RESERVED_PARAMETERS:
            raise DefinitionError(f"the parameter name {name!r} is reserved for calls")
        elif not isinstance(parameter.default, (Real, sp.Number, sp.NumberSymbol)):
            raise DefinitionError(f"the parameter {name} needs a real number as its default")
        else:
            params[name] = float(parameter.default)
    return inputs, params


def _named_arguments(args: Any) -> dict[str, sp.Basic]:
    if isinstance(args, (set, frozenset, sp.FiniteSet)):
        raise DefinitionError("the arguments are a set, which has no order. Pass a list.")
    if isinstance(args, Mapping):
        named = {str(name): _as_matrix(argument) for name, argument in args.items()}
    else:
        named, fallback = {}, Namespace()
        is_single = isinstance(args, sp.Expr) and not isinstance(args, sp.MatrixBase)
        for at, argument in enumerate(map(_as_matrix, [args] if is_single else args)):
            name = _name_of(argument) or f"arg{at}"
            while name in named:
                name = fallback.claim(name)
            named[name] = argument
    if not named:
        raise DefinitionError("an op needs at least one argument")
    return named


def _shape_of(argument: sp.Basic) -> Shape:
    if not isinstance(argument, (sp.IndexedBase, ArraySymbol)):
        return shape_of(argument)
    if argument.shape is None or len(argument.shape) > 2:
        raise DefinitionError(
            f"the argument {argument} needs a shape of one or two sizes, as in "
            f'IndexedBase("{argument}", shape=(3,))'
        )
    return tuple(map(extent, (*argument.shape, 1)[:2]))


def _name_of(argument: sp.Basic) -> str:
    if isinstance(argument, sp.Derivative):
        return f"{_name_of(argument.expr)}_{'d' * (int(argument.derivative_count) - 1)}dot"
    if isinstance(argument, ArrayElement):
        return str(argument)
    return str(argument.name) if isinstance(argument, SYMBOL_TYPES) else ""


def _as_matrix(value: Any) -> Any:
    """A list as a Matrix, a flat one as a column."""
    if isinstance(value, (set, frozenset)):
        raise DefinitionError("an argument is a set, which has no order. Pass a list.")
    if isinstance(value, Auxiliary):
        return Auxiliary(_as_matrix(value.expression))
    return as_array(value)


def _listed_outputs(outputs: Any) -> tuple[Any, ...]:
    """A list is one output if SymPy makes a matrix of it, and else several."""
    try:
        return tuple(map(_as_matrix, outputs if isinstance(outputs, tuple) else (outputs,)))
    except (ValueError, DefinitionError):
        if not isinstance(outputs, list):
            raise
    return tuple(map(_as_matrix, outputs))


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

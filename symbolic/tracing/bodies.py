"""Traces a Python function as the body of a loop or a call.

Its arguments and results are trees: values, in tuples at any depth.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.closures import Closure, closure_of_several
from symkern.symbolic.primitives.nested import kind_of
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import called
from symkern.symbolic.programs.shapes import Shape, describe_shape
from symkern.symbolic.programs.values import ANY_SOURCE, Value, Variable
from symkern.symbolic.stabilisation.rewrites import stabilised
from symkern.symbolic.tracing.context import Tracer, as_array, running
from symkern.symbolic.tracing.masks import Mask
from symkern.symbolic.tracing.stack import Stack


def trace_for(caller: str, *functions: Any) -> Tracer:
    if not (trace := running.get()):
        raise DefinitionError(f"sy.{caller} works only inside a function under sk.define")
    for each in functions:
        if not callable(each) or isinstance(each, sp.Symbol):
            raise DefinitionError(
                f"sy.{caller} takes a function, such as a lambda, and got a value"
            )
    return trace


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (tuple, list)):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, new: Iterator[Any]) -> Any:
    """The same tree with other leaves."""
    if isinstance(tree, (tuple, list)):
        return getattr(tree, "_make", type(tree))([rebuilt(branch, new) for branch in tree])
    return None if tree is None else next(new)


def leaf_names(tree: Any, name: str) -> list[str]:
    if not isinstance(tree, (tuple, list)):
        return [name] * (tree is not None)
    names = getattr(tree, "_fields", [f"{name}_{at}" for at in range(len(tree))])
    return [
        each for branch, own in zip(tree, names, strict=True) for each in leaf_names(branch, own)
    ]


def parameter_name(function: Callable[..., Any], position: int, otherwise: str) -> str:
    """What the user has called an argument, for programs and kernels to read well."""
    code = getattr(function, "__code__", None)
    return code.co_varnames[position] if code and position < code.co_argcount else otherwise


def lowered(trace: Tracer, leaf: Any) -> Value:
    if isinstance(leaf, Mask):
        leaf = as_array(leaf)  # It explains.
    return trace.lower(leaf.rows if isinstance(leaf, Stack) else as_array(leaf))


def shown_like(trace: Tracer, leaf: Any, value: Value) -> Any:
    """A value as the user sees it: a stack if the leaf is one."""
    symbol = trace.symbol(value)
    return Stack(symbol, leaf.item) if isinstance(leaf, Stack) else symbol


def model_of(value: Value, name: str, shape: Shape | None = None) -> Variable:
    """A variable of the same kind of number."""
    shape = value.shape if shape is None else shape
    return Variable(name, shape, ANY_SOURCE, value.boolean, value.is_complex, integer=value.integer)


class Body(NamedTuple):
    closure: Closure
    """From the carries and the other arguments to the next carries and the other results."""
    others: Any
    """The tree of those results."""


def traced_body(
    trace: Tracer,
    function: Callable[..., tuple[Any, Any]],
    carry: Any,
    name: str,
    further: Sequence[Variable] = (),
) -> Body:
    """``function(carry, *further)``, which gives the next carry and a tree.

    A carry is of the kind that a step makes of it: a first value of 0 is an integer if it stays
    one, and else real or complex. So the function may be traced more than once.
    """
    firsts = [lowered(trace, each) for each in leaves(carry)]
    models = list(map(model_of, firsts, leaf_names(carry, name)))
    counters = [
        replace(model, integer=True) if not x.shape and trace.builder.is_whole(x) else model
        for model, x in zip(models, firsts, strict=True)
    ]
    try:
        return _settled(trace, function, carry, counters, further)
    except DefinitionError as error:
        if list(map(kind_of, counters)) == list(map(kind_of, models)):
            raise
        try:
            return _settled(trace, function, carry, models, further)
        except DefinitionError:
            raise error from None


def _settled(
    trace: Tracer,
    function: Callable[..., tuple[Any, Any]],
    carry: Any,
    models: Sequence[Variable],
    further: Sequence[Variable],
) -> Body:
    builder = trace.builder
    carries, arguments = ([builder.argument_like(x) for x in each] for each in (models, further))
    given = (shown_like(trace, *each) for each in zip(leaves(carry), carries, strict=True))
    following, others = function(rebuilt(carry, given), *map(trace.symbol, arguments))
    if _form(following) != _form(carry):
        raise DefinitionError(
            f"the carry is {_form(carry)}, and a step gives {_form(following)} for the next"
        )
    nexts = [
        builder.fitted(lowered(trace, each), own.shape)
        for each, own in zip(leaves(following), carries, strict=True)
    ]
    for at, (own, new) in enumerate(zip(carries, nexts, strict=True)):
        if (own.shape, own.boolean) != (new.shape, new.boolean):
            raise DefinitionError(
                f"{f'value {at} of ' * (len(nexts) > 1)}the carry starts as {_described(own)}, and "
                f"a step makes it {_described(new)}. It must keep its shape."
            )
    wider = [
        replace(
            x,
            is_complex=x.is_complex or new.is_complex,
            integer=x.integer and builder.is_whole(new),
        )
        for x, new in zip(models, nexts, strict=True)
    ]
    if list(map(kind_of, wider)) != list(map(kind_of, models)):
        return _settled(trace, function, carry, wider, further)
    results = [
        *map(builder.converted, nexts, carries),
        *(lowered(trace, x) for x in leaves(others)),
    ]
    return Body(_cut_out(builder, [*carries, *arguments], results), others)


def _cut_out(builder: Builder, variables: Sequence[Variable], results: Sequence[Value]) -> Closure:
    """Stabilised with the steps behind what it captures, so that log(exp(a) + exp(x)) is seen whole
    although only x varies. What does not vary then stays outside again."""
    program, captured = closure_of_several(builder, variables, results, context=True)
    stable = builder.call(stabilised(program), *variables, *captured)
    return closure_of_several(builder, variables, stable)


def _form(tree: Any) -> str:
    if isinstance(tree, (tuple, list)):
        return f"({', '.join(map(_form, tree))})"
    return "None" if tree is None else str(tree) if isinstance(tree, Stack) else "a value"


def _described(value: Value) -> str:
    return "a condition" if value.boolean else describe_shape(value.shape)


class Subroutine:
    """A function that is traced once, for a solver to call many times. Its result has the shape
    of its last argument, which is complex if the result is."""

    def __init__(self, caller: str, function: Callable[..., Any], *arguments: Any) -> None:
        self._trace = trace = trace_for(caller, function)
        builder, values = trace.builder, [lowered(trace, each) for each in arguments]
        names = (parameter_name(function, at, "x") for at in range(len(values)))
        models = [replace(each, integer=False) for each in map(model_of, values, names)]
        self.closure = self._traced(caller, function, models)
        self.is_complex = self.closure.program.outputs[0].is_complex or models[-1].is_complex
        if self.is_complex and not models[-1].is_complex:
            models[-1].is_complex = True
            self.closure = self._traced(caller, function, models)
        self.start = trace.symbol(builder.converted(values[-1], models[-1]))
        """The last argument, as that kind of number."""

    def _traced(self, caller: str, function: Callable[..., Any], models: list[Variable]) -> Closure:
        trace, builder, shape = self._trace, self._trace.builder, models[-1].shape
        variables = list(map(builder.argument_like, models))
        value = builder.fitted(
            trace.lower(as_array(function(*map(trace.symbol, variables)))), shape
        )
        if value.shape != shape or value.boolean:
            raise DefinitionError(
                f"sy.{caller} starts from {describe_shape(shape)}, so its function must give that. "
                f"It gives {_described(value)}."
            )
        return _cut_out(builder, variables, [builder.as_real(value)])

    def reads(self, position: int) -> bool:
        program = self.closure.program
        read = (*program.outputs, *(x for each in program.statements for x in each.operands))
        return program.inputs[position] in read

    def __call__(self, *arguments: Any) -> Any:
        trace, (program, captured) = self._trace, self.closure
        operands = map(
            trace.builder.converted, (lowered(trace, x) for x in arguments), program.inputs
        )
        return trace.symbol(called(trace.builder, program, *operands, *captured)[0])

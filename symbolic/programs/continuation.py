"""Continues real roots and logarithms past 0 where they lead to complex values, as SymPy does."""

from dataclasses import replace
from functools import partial

from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.nested import Nested
from symkern.symbolic.primitives.scalars import ADD, LOG, LOG1P, POWER, SQRT, TO_COMPLEX
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import ZERO, Value, real_number


def has_branch_point(statement: Statement) -> bool:
    if statement.primitive is POWER:
        exponent = real_number(statement.operands[1])
        return exponent is None or not exponent.is_integer()
    return statement.primitive in (SQRT, LOG, LOG1P)


def continued(program: Program) -> Program:
    """re(exp(I sqrt(x))) then has a value for a negative x too. Real steps still read real ones."""
    builder = Builder()
    values: dict[Value, Value] = {each: builder.copy_input(each) for each in program.inputs}
    widened: dict[Value, Value] = {}
    for statement in program.statements:
        target, primitive, operands = statement
        if isinstance(primitive, Nested):
            body = primitive.body.derived("continued", partial(continued, primitive.body))
            primitive = replace(primitive, body=body)
        plain = lookup(values, operands)
        wide = list(map(widened.get, operands, plain))
        is_analytic = isinstance(primitive, Elementwise) and primitive.complex_rule is not None
        with builder.naming(target.name, origin=target.origin):
            given = wide if is_analytic and target.is_complex else plain
            values[target] = builder.apply(primitive, *given)
            if not is_analytic or target.is_complex or target.boolean:
                continue
            if has_branch_point(statement):  # The sum also takes -0i to the principal side.
                wide[0] = builder.apply(ADD, wide[0], builder.apply(TO_COMPLEX, ZERO))
            if wide != plain:
                widened[target] = builder.apply(primitive, *wide)
    return builder.finish(program.name, lookup(values, program.outputs))

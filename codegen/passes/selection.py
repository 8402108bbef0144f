"""Turns statements into the steps that kernels have routines for, and adds loads and stores."""

import sympy as sp

from symkern.codegen.expm_scheme import state_size
from symkern.codegen.steps import ExpmState, ExpmTangent, Load, Product, Report, Store, Target
from symkern.symbolic.linearization import Linearization
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.exponential import EXPM, EXPM_FRECHET
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.primitives.matrices import MATMUL
from symkern.symbolic.primitives.scalars import STOP_GRADIENT
from symkern.symbolic.program import Statement, needed_for
from symkern.symbolic.values import FALSE, ONE, ZERO, Value, Variable

_0, _1 = sp.S.Zero, sp.S.One


def select_steps(linearization: Linearization, target: Target) -> list[Statement]:
    """An exponential and its derivatives get one state between them, as a factorization would."""
    stages = linearization.stages
    steps = [
        Statement(source, Load(mode, position), ())
        for mode, stage in stages.items()
        for position, source in stage.sources.items()
    ]
    aliases: dict[Value, Value] = {}
    states: dict[Value, Variable] = {}

    def state_of(matrix: Value) -> Variable:
        if matrix not in states:
            size = matrix.shape[0]
            states[matrix] = Variable(
                "expm_state", (state_size(size, target.in_lanes), _1), matrix.sources
            )
            steps.append(Statement(states[matrix], ExpmState(size), (matrix,)))
        return states[matrix]

    for result, primitive, arguments in linearization.statements:
        operands = tuple(aliases.get(argument, argument) for argument in arguments)
        if primitive is STOP_GRADIENT or isinstance(primitive, WithRule):
            aliases[result] = operands[0]
            continue
        if primitive is MATMUL:
            primitive, operands = Product(), (*operands, ONE, ZERO)
        elif primitive is EXPM:
            leading_entries = Placement(down=(result.shape[1], _0), right=(_1, _0))
            primitive, operands = Window(leading_entries, result.shape), (state_of(operands[0]),)
        elif primitive is EXPM_FRECHET:
            primitive, operands = ExpmTangent(), (state_of(operands[0]), *operands)
        steps.append(Statement(result, primitive, operands))

    effects = [
        (Store(mode, position), value)
        for mode, stage in stages.items()
        for position, value in stage.results.items()
    ]
    checks = [] if linearization.invalid == FALSE else [(Report(), linearization.invalid)]
    finals = [
        Statement(Variable(effect.name, (), 0), effect, (aliases.get(value, value),))
        for effect, value in (*effects, *checks)
    ]
    return needed_for((step.target for step in finals), steps + finals)

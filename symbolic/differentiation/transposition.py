"""Reverse-mode differentiation, as the transpose of the jvp's linear statements.

Plain transposition sends 0·NaN out of a branch that was not taken. So a cotangent carries the
condition under which it counts, and is masked only where it leaves the branch.

Complex values are paired by Re Σ g·v, so no rule conjugates. Conjugating the seeds and the
results then gives Jᴴg.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from symkern.symbolic.differentiation.loops import Cotangent, cotangents_of
from symkern.symbolic.lowering import bind_symbols
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.nested import Place, Result
from symkern.symbolic.primitives.tables import GATHER
from symkern.symbolic.primitives.vectors import UsedInPart
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import FALSE, TRUE, ZERO, Literal, Value, Variable


class _Share(NamedTuple):
    """One contribution to a cotangent."""

    value: Value
    condition: Value = TRUE
    """Where this is false the share is zero, whatever `value` holds."""
    placement: Placement | None = None
    """Where it goes, if it is the share of a piece only."""
    is_masked: bool = False
    """Whether `value` is known to be zero there, as a loop's results are."""


_Seeds = Sequence[tuple[Value, Value, Value]]
"""Output tangents, their cotangents, and the conditions under which those count."""


def pull_back(
    builder: Builder,
    statements: Sequence[Statement],
    tangents: Sequence[Variable],
    cotangents: _Seeds,
    are_constants: bool = False,
) -> list[Value]:
    """The cotangent of each input tangent. A 0 in a constant cotangent leaves its entry unused."""
    found = _with_conditions(builder, statements, tangents, cotangents, are_constants)
    return [each.value for each in found]


def _with_conditions(
    builder: Builder,
    statements: Sequence[Statement],
    tangents: Sequence[Variable],
    cotangents: _Seeds,
    are_constants: bool = False,
) -> list[Cotangent]:
    """Each is masked, and has the scalar condition that any of its entries counts."""
    linear = sum(tangent.sources for tangent in tangents)
    seeds = sum(cotangent.sources for _, cotangent, _ in cotangents)
    used = _used_entries(builder, statements, linear, cotangents, are_constants)
    transposer = _Transposer(builder, linear, used)
    transposer.run(statements, cotangents, seeds)
    gradients = []
    for tangent in tangents:
        with builder.naming(_gradient_name(tangent), seeds):
            counts = tangent in transposer.shares
            share = transposer.collect(tangent)
            gradient = builder.apply(scalars.CONJUGATE, transposer.masked(share))
            anywhere = transposer.leaving_entries(share).condition
            gradients.append(Cotangent(gradient, anywhere if counts else FALSE))
    return gradients


def _used_entries(
    builder: Builder,
    statements: Sequence[Statement],
    linear: int,
    cotangents: _Seeds,
    are_constants: bool,
) -> dict[Value, Value]:
    """For the tangents that need it, the condition that an entry reaches an output.

    A cotangent of 0 would not tell: V log(Λ) Vᵀ gives V one at the identity. So NaN is sent back,
    which passes every factor.
    """
    later: dict[Value, Statement] = {}
    for step in (each for each in statements if each.target.sources & linear):
        if isinstance(step.primitive, UsedInPart) or later.keys() & step.operands:
            later[step.target] = step
    probes = []
    for output, cotangent, condition in (each for each in cotangents if each[0] in later):
        if are_constants:
            is_given = builder.apply(scalars.NOT_EQUAL, cotangent, ZERO)
            condition = builder.apply(scalars.AND, condition, is_given)
        probes.append((output, builder.broadcast(Literal(sp.nan), output.shape), condition))
    probe = _Transposer(builder, linear, {})
    probe.run(list(later.values()), probes, 0)
    return {at: builder.apply(scalars.NOT_EQUAL, x, x) for at, x in probe.arrived.items()}


def _gradient_name(tangent: Variable) -> str:
    return "g_" + tangent.name.removeprefix("d_")


class _Transposer:
    def __init__(self, builder: Builder, linear: int, used: Mapping[Value, Value]) -> None:
        self.shares: defaultdict[Value, list[_Share]] = defaultdict(list)
        self.of_results: defaultdict[Value, dict[Place, _Share]] = defaultdict(dict)
        self.arrived: dict[Value, Value] = {}
        """The cotangents of what is used in part."""
        self._builder, self._linear, self._used = builder, linear, used

    def run(self, statements: Sequence[Statement], cotangents: _Seeds, seeds: int) -> None:
        for output, cotangent, condition in cotangents:
            if output.sources & self._linear:
                conjugated = self._builder.apply(scalars.CONJUGATE, cotangent)
                self.shares[output].append(_Share(conjugated, condition))
        for statement in reversed(statements):
            if statement.target in self.of_results:
                self.transpose_nested(statement)
            elif statement.target in self.shares:
                self.transpose(statement, seeds)

    def transpose(self, statement: Statement, seeds: int) -> None:
        """Pass the target's cotangent on to the operands that are tangents."""
        origin = statement.target.origin
        with self._builder.naming(_gradient_name(statement.target), seeds, origin):
            cotangent = self.collect(statement.target)
        if isinstance(statement.primitive, UsedInPart):
            self.arrived[statement.target] = self.masked(cotangent)
        if isinstance(statement.primitive, Result):
            self.of_results[statement.operands[0]][statement.primitive.place] = cotangent
            return
        for position, operand in enumerate(statement.operands):
            if isinstance(operand, Variable) and operand.sources & self._linear:
                with self._builder.naming(_gradient_name(operand), seeds, origin):
                    if (share := self._share(statement, position, cotangent)).value != ZERO:
                        is_masked = cotangent.is_masked and len(statement.operands) == 1
                        self.shares[operand].append(share._replace(is_masked=is_masked))

    def transpose_nested(self, statement: Statement) -> None:
        """Once, with the cotangents of all its results."""
        builder, (target, _, operands) = self._builder, statement
        linear = [at for at, each in enumerate(operands) if each.sources & self._linear]
        given = {}
        with builder.naming("", origin=target.origin):
            for place, share in self.of_results.pop(target).items():
                if place.group == "carries":  # Each step adds to it, so it is 0 where it is masked.
                    share = _Share(self.masked(share), self.leaving_entries(share).condition)
                given[place] = Cotangent(share.value, share.condition)
            found = cotangents_of(builder, statement, linear, given, _with_conditions)
        for at, cotangent in found.items():
            self.shares[operands[at]].append(_Share(*cotangent, is_masked=True))

    def collect(self, tangent: Variable) -> _Share:
        """The sum of a tangent's shares."""
        builder, shares = self._builder, self.shares.pop(tangent, [])
        if not shares:
            return _Share(builder.broadcast(ZERO, tangent.shape))
        conditions = list(dict.fromkeys(share.condition for share in shares))
        is_masked = all(share.is_masked for share in shares)
        if len(conditions) > 1:
            shares = [share._replace(value=self.masked(share)) for share in shares]
        terms = [share.value for share in shares if share.placement is None]
        if pieces := [(share.placement, share.value) for share in shares if share.placement]:
            placements, values = zip(*pieces, strict=True)
            terms.append(builder.apply(Assemble(placements, tangent.shape), *values))
        anywhere = TRUE if TRUE in conditions else builder.fold(scalars.OR, conditions)
        total = builder.total(terms)
        if not tangent.is_complex:
            total = builder.apply(scalars.REAL_PART, total)
        return _Share(total, anywhere, is_masked=is_masked)

    def masked(self, share: _Share) -> Value:
        if share.is_masked:
            return share.value
        return self._builder.apply(scalars.SELECT, share.condition, share.value, ZERO)

    def _share(self, statement: Statement, position: int, cotangent: _Share) -> _Share:
        builder = self._builder
        _, primitive, operands = statement
        if isinstance(primitive, Elementwise):
            share = self._entrywise_share(statement, position, cotangent)
            if share.value.shape == operands[position].shape:
                return share
            # The operand was a scalar, broadcast.
            share = self.leaving_entries(share)
            return share._replace(value=builder.apply(matrices.SUM, share.value))
        if (
            primitive is GATHER and cotangent.condition.shape
        ):  # An unused index may be out of range.
            unused = (_Share(each, cotangent.condition) for each in operands[1:])
            operands = (operands[0], *map(self.masked, unused))
        cotangent = self.leaving_entries(cotangent)
        if isinstance(primitive, Window):
            return cotangent._replace(placement=primitive.placement)
        if isinstance(primitive, Assemble):  # It may have thousands of operands.
            piece = Window(primitive.placements[position], operands[position].shape)
            return cotangent._replace(value=builder.apply(piece, cotangent.value))
        if isinstance(primitive, UsedInPart) and (used := self._used.get(statement.target)):
            scope, symbols = bind_symbols(builder, used, cotangent.value, *operands)
            return cotangent._replace(value=scope.lower(primitive.transpose_used(*symbols)))
        scope, symbols = bind_symbols(builder, cotangent.value, *operands)
        return cotangent._replace(value=scope.lower(primitive.transpose(position, *symbols)))

    def _entrywise_share(self, statement: Statement, position: int, cotangent: _Share) -> _Share:
        """A linear elementwise map is diagonal, and so its own transpose."""
        apply = self._builder.apply
        _, primitive, operands = statement
        if primitive is scalars.SELECT:
            taken = operands[0] if position == 1 else apply(scalars.NOT, operands[0])
            return cotangent._replace(condition=apply(scalars.AND, cotangent.condition, taken))
        if primitive is scalars.ADD or (primitive is scalars.SUBTRACT and position == 0):
            return cotangent
        if primitive is scalars.IMAGINARY_PART:
            return cotangent._replace(
                value=apply(scalars.MULTIPLY, Literal(-sp.I), cotangent.value)
            )
        if primitive is scalars.SUBTRACT:
            return cotangent._replace(value=apply(scalars.NEGATE, cotangent.value))
        replaced = (*operands[:position], cotangent.value, *operands[position + 1 :])
        return cotangent._replace(value=apply(primitive, *replaced))

    def leaving_entries(self, share: _Share) -> _Share:
        """Apply a condition that differs by entry, before entries are mixed or moved."""
        if not share.condition.shape:
            return share
        return _Share(self.masked(share), self._builder.apply(matrices.ANY, share.condition))

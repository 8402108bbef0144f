"""Turns statements into the steps that kernels have routines for, and adds loads and stores.

All that is asked of one matrix reads one state: its factorization, or its exponential's tape.
"""

from collections.abc import Iterator, Sequence
from functools import singledispatchmethod

import sympy as sp

from symkern.codegen import expm_scheme
from symkern.codegen.steps import Load, Product, Report, RoutineCall, Store, StoreJacobian, Target
from symkern.symbolic.differentiation.linearization import Linearization
from symkern.symbolic.differentiation.matrix_functions import SecondDifferences
from symkern.symbolic.primitives import exponential, hermitian, matrices, scalars, systems
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.programs.program import Statement, needed_for
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import FALSE, ONE, ZERO, Value, Variable

_0, _1 = sp.S.Zero, sp.S.One


def select_steps(linearization: Linearization, target: Target) -> list[Statement]:
    stages, selector = linearization.stages, _Selector(target)
    steps = [
        Statement(source, Load(mode, position), ())
        for mode, stage in stages.items()
        for position, source in stage.sources.items()
    ]
    for statement in linearization.statements:
        selector.add(statement)
    finals = [
        Statement(Variable(effect.name, (), 0), effect, selector.resolved(values))
        for effect, values in _effects(linearization)
    ]
    return needed_for((step.target for step in finals), [*steps, *selector.steps.values(), *finals])


def _effects(linearization: Linearization) -> Iterator[tuple[Primitive, list[Value]]]:
    for mode, stage in linearization.stages.items():
        for position, value in stage.results.items():
            yield Store(mode, position), [value]
        for output, blocks in stage.jacobians.items():
            widths = tuple((source, block.shape[1]) for source, block in blocks.items())
            rows = len(next(iter(blocks.values())))
            entries = [entry for block in blocks.values() for entry in block.flat]
            yield StoreJacobian(mode, len(stage.results) + output, rows, widths), entries
    if linearization.invalid != FALSE:
        yield Report(), [linearization.invalid]


def eigh_workspace(n: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The numbers and the integers that LAPACK's solver wants, with room for its blocks."""
    return 2 * n * n + 70 * n + 1, 5 * n + 3


class _Selector:
    def __init__(self, target: Target) -> None:
        self.steps: dict[Value, Statement] = {}
        self.aliases: dict[Value, Value] = {}
        self._target = target
        self._shared: dict[tuple[Primitive, tuple[Value, ...]], Variable] = {}

    def resolved(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self.aliases.get(value, value) for value in values)

    def add(self, statement: Statement) -> None:
        result, primitive, arguments = statement
        operands = self.resolved(arguments)
        if primitive is scalars.STOP_GRADIENT or isinstance(primitive, WithRule):
            self.aliases[result] = operands[0]
        elif primitive is matrices.MATMUL:
            factors = map(self._complex, operands) if result.is_complex else operands
            self.steps[result] = Statement(result, Product(), (*factors, ONE, ZERO))
        elif not primitive.expensive:
            self.steps[result] = Statement(result, primitive, operands)
        else:
            # A routine computes in the dtype's entries, even if the operands are real.
            value = self._select(primitive, *operands)
            value.name = result.name
            if result.boolean:
                self.steps[result] = Statement(result, scalars.NOT_EQUAL, (value, ZERO))
            elif value.is_complex and not result.is_complex:
                self.steps[result] = Statement(result, scalars.REAL_PART, (value,))
            else:
                self.aliases[result] = value

    def _step(self, name: str, shape: Shape, primitive: Primitive, *operands: Value) -> Variable:
        """A value with the dtype's entries, computed once."""
        if (primitive, operands) not in self._shared:
            value = Variable(name, shape, 0, is_complex=self._target.parts == 2)
            self.steps[value] = Statement(value, primitive, operands)
            self._shared[primitive, operands] = value
        return self._shared[primitive, operands]

    def _complex(self, value: Value) -> Value:
        if value.is_complex or self._target.parts == 1:
            return value
        return self._step("complex", value.shape, scalars.TO_COMPLEX, value)

    def _call(self, call: RoutineCall, shape: Shape, *operands: Value) -> Variable:
        shape = tuple(map(sp.expand, shape))
        return self._step(f"{call.routine}_state", shape, call, *map(self._complex, operands))

    def _part(
        self, state: Value, start: sp.Expr, shape: Shape, by_columns: bool = False
    ) -> Variable:
        """A matrix or an entry that is stored in a state."""
        down, right = (shape[1], _1) if shape else (_1, _1)
        if by_columns:
            down, right = _1, shape[0]
        placement = Placement((sp.expand(start), _0), (down, _0), (right, _0))
        return self._step("part", shape, Window(placement, shape), state)

    def _untransposed(self, matrix: Value) -> tuple[Value, bool]:
        """A system with the transposed matrix uses the same factors."""
        step = self.steps.get(matrix)
        transposed = step is not None and step.primitive is matrices.TRANSPOSE
        return step.operands[0] if step and transposed else matrix, transposed

    def _expm(self, matrix: Value, *tangent: Value) -> Variable:
        n = matrix.shape[0]
        scratch = expm_scheme.scratch_size(n, self._target.parts, self._target.in_lanes)
        size = expm_scheme.state_size(n, self._target.in_lanes)
        state = self._call(
            RoutineCall("expm", (n,), 7 * n**3, scratch, 10 * n * n + 800), (size, _1), matrix
        )
        routine, products = ("expm_frechet", 16) if tangent else ("expm_value", 1)
        call = RoutineCall(routine, (n,), products * n**3, scratch)
        return self._call(call, matrix.shape, state, matrix, *tangent)

    def _lu(self, matrix: Value) -> Variable:
        n, parts = matrix.shape[0], self._target.parts
        scratch = _0 if self._target.in_lanes else parts * n * n + n
        call = RoutineCall("lu", (n,), n**3, scratch, (5 if parts == 1 else 12) * n * n + 150 * n)
        return self._call(call, (n * n + n + 2, _1), self._untransposed(matrix)[0])

    def _substitute(
        self, routine: str, factors: Value, right: Value, flags: tuple[bool, ...]
    ) -> Variable:
        n, columns = right.shape
        # Fitted to timings. Wide real rows are solved in tiles, which take half the loads.
        in_tiles = not self._target.in_lanes and self._target.parts == 1
        work = (1 if in_tiles else 2) * n * n * columns
        overhead = (1 if in_tiles else 9) * n * columns + n * n + 50 * n
        call = RoutineCall(routine, right.shape, work, _0, overhead, flags)
        return self._call(call, right.shape, factors, right)

    def _cholesky(self, matrix: Value) -> Variable:
        n = matrix.shape[0]
        return self._call(
            RoutineCall("cholesky", (n,), n**3, _0, 3 * n * n), (n * n + 1, _1), matrix
        )

    def _eigh(self, matrix: Value, ordered: bool) -> Variable:
        n, parts = matrix.shape[0], self._target.parts
        numbers, integers = eigh_workspace(n)
        on_lapack = n + integers + (2 * parts - 1) * numbers
        scratch = sp.expand(3 * n + parts * n * n if self._target.in_lanes else on_lapack)
        call = RoutineCall("eigh", (n,), 8 * n**3 + 100 * n * n, scratch, 150 * n * n + 700)
        state = self._call(call, (n + n * n, _1), matrix)
        if not ordered:
            return state
        return self._call(RoutineCall("eigh_ordered", (n,), n**3), (n + 2 * n * n, _1), state)

    @singledispatchmethod
    def _select(self, primitive: Primitive, *operands: Value) -> Variable:
        raise NotImplementedError(f"no routine for the primitive {primitive.name}")

    @_select.register(exponential.Expm)
    @_select.register(exponential.ExpmFrechet)
    def _exponential(self, _: Primitive, *operands: Value) -> Variable:
        return self._expm(*operands)

    @_select.register
    def _solve(self, _: systems.Solve, matrix: Value, right: Value) -> Variable:
        return self._substitute("lu_solve", self._lu(matrix), right, self._untransposed(matrix)[1:])

    @_select.register
    def _triangular(self, solve: systems.SolveTriangular, matrix: Value, right: Value) -> Variable:
        stored, transposed = self._untransposed(matrix)
        flags = (solve.lower != transposed, transposed)
        return self._substitute("triangular", stored, right, flags)

    @_select.register
    def _singular(self, _: systems.Singular, matrix: Value) -> Variable:
        state = self._lu(matrix)
        return self._part(state, state.shape[0] - 1, ())

    @_select.register(systems.Determinant)
    @_select.register(systems.DeterminantSign)
    @_select.register(systems.LogAbsDeterminant)
    def _determinant(self, primitive: Primitive, matrix: Value) -> Variable:
        results = (systems.DETERMINANT, systems.DETERMINANT_SIGN, systems.LOG_ABS_DETERMINANT)
        call = RoutineCall("determinant", matrix.shape[:1], 10 * matrix.shape[0])
        state = self._call(call, (sp.Integer(len(results)), _1), self._lu(matrix))
        return self._part(state, sp.Integer(results.index(primitive)), ())

    @_select.register
    def _cofactors(self, _: systems.Cofactors, matrix: Value) -> Variable:
        n = matrix.shape[0]
        call = RoutineCall("cofactors", (n,), 2 * n**3, 3 * n)
        cofactors = self._call(call, matrix.shape, self._lu(matrix))
        if self._untransposed(matrix)[1]:
            return self._step("cofactors", matrix.shape, matrices.TRANSPOSE, cofactors)
        return cofactors

    @_select.register
    def _cofactors_tangent(
        self, _: systems.CofactorsTangent, matrix: Value, along: Value
    ) -> Variable:
        n = matrix.shape[0]
        scratch = sp.expand(self._target.parts * 2 * (n * n + n) + 2 * n)
        call = RoutineCall("cofactors_tangent", (n,), 5 * n**3, scratch, 2 * n**3)
        return self._call(call, matrix.shape, matrix, along)

    @_select.register
    def _factor(self, _: hermitian.Cholesky, matrix: Value) -> Variable:
        return self._part(self._cholesky(matrix), _0, matrix.shape)

    @_select.register
    def _indefinite(self, _: hermitian.Indefinite, matrix: Value) -> Variable:
        return self._part(self._cholesky(matrix), matrix.shape[0] ** 2, ())

    @_select.register
    def _eigenvalues(self, primitive: hermitian.Eigenvalues, matrix: Value) -> Variable:
        return self._part(self._eigh(matrix, primitive.ordered), _0, (matrix.shape[0], _1))

    @_select.register(hermitian.Eigenvectors)
    @_select.register(hermitian.Peaks)
    def _eigenvectors(self, primitive: hermitian.Eigenvectors, matrix: Value) -> Variable:
        n = matrix.shape[0]
        start = n + n * n if isinstance(primitive, hermitian.Peaks) else n
        return self._part(self._eigh(matrix, primitive.ordered), start, matrix.shape, True)

    @_select.register
    def _second_differences(self, _: SecondDifferences, *operands: Value) -> Variable:
        n = operands[0].shape[0]
        return self._call(RoutineCall("second_differences", (n,), 12 * n**3), (n, n), *operands)

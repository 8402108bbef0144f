"""The planner: from a Program to all the decisions that one kernel's code spells out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

import sympy as sp

from symkern.codegen.loop_steps import Effect, Invoke, Loop, Start, StoreRow
from symkern.codegen.passes.branches import skip_untaken_branches
from symkern.codegen.passes.buffers import Memory, assign_buffers
from symkern.codegen.passes.chains import nominal, order_chains
from symkern.codegen.passes.fusion import Fusion
from symkern.codegen.passes.guards import Guards, assign_guards
from symkern.codegen.passes.opening import open_loops
from symkern.codegen.passes.products import fold_into_products, transpose_factors
from symkern.codegen.passes.remembering import remember_rows
from symkern.codegen.passes.schedule import Part, Scheduler
from symkern.codegen.passes.selection import select_steps
from symkern.codegen.passes.sharing import LoadFactor, SourceProduct, share_factors
from symkern.codegen.passes.sizes import bind_sizes
from symkern.codegen.passes.tables import Tables, find_tables
from symkern.codegen.routines.base import RoutineCall
from symkern.codegen.steps import (
    VALUE,
    AddOuterProduct,
    AddToTable,
    Load,
    Product,
    Store,
    Target,
    vector_count,
)
from symkern.core.interface import Interface, Sizes
from symkern.symbolic.differentiation.linearization import (
    Linearization,
    Stage,
    linearize_for_kernels,
)
from symkern.symbolic.primitives.columns import Recurrence
from symkern.symbolic.primitives.nested import Call
from symkern.symbolic.primitives.special import FromScipy
from symkern.symbolic.primitives.tables import SEARCH, Lookup
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import Value

# Measured, in multiplications of vectors.
_BLAS_CALL, _LOOP, _TRANSPOSING, _LOOKUP, _BISECTION, _SPECIAL = 100, 10, 7, 16, 200, 1000
_TINY = 800
"""The most work of a kernel whose moves are inlined."""
_USUAL_STEPS = 8
"""What a loop with a test is expected to take."""


@dataclass(frozen=True, eq=False)
class Plan:
    linearization: Linearization
    tables: Tables
    target: Target
    batched: int
    """How many of the forward stage's sources are not parameters."""
    stages: dict[str, list[Part]]
    guards: Guards
    fusion: Fusion
    memory: Memory
    is_callee: bool = False
    """Whether it is the body of a call, whose sources and results are in its `frame`."""

    @cached_property
    def frame(self) -> list[tuple[Value, sp.Expr]]:
        """The sources and then the results, each with its offset in scratch."""
        stage = self.linearization.stages["forward"]
        values = [*stage.sources.values(), *stage.results.values()]
        offsets = accumulate(map(vector_count, values), initial=self.memory.scratch_size)
        return list(zip(values, offsets, strict=False))

    @property
    def frame_end(self) -> sp.Expr:
        value, offset = self.frame[-1]
        return offset + vector_count(value)

    def every_step(self) -> Iterator[Statement]:
        """Of all stages, and inside their loops."""

        def opened(steps: Iterable[Statement]) -> Iterator[Statement]:
            for step in steps:
                yield step
                if isinstance(step.primitive, Loop):
                    yield from opened(step.primitive.steps())

        return opened(step for stage in self.stages for step in self.steps(stage))

    def steps(self, stage: str) -> list[Statement]:
        return [step for part in self.stages[stage] for unit in part for step in unit]

    def work(self, stage: str) -> sp.Expr:
        """About how many multiplications and additions a stage takes for one item."""
        return self._works[stage]

    @cached_property
    def _works(self) -> dict[str, sp.Expr]:
        return {x: sp.expand(sp.Add(*map(self._work, self._counted(x)))) for x in self.stages}

    def _counted(self, stage: str) -> list[Statement]:
        """Without a factorization that only derivatives need, so the layout suits the value."""
        gives_values = stage == "forward" and self.linearization.stages[stage].results

        def is_spared(step: Statement) -> bool:
            is_long = isinstance(step.primitive, RoutineCall) and step.primitive.routine.long
            return is_long and not self.guards[step.target].feeds & VALUE

        return [each for each in self.steps(stage) if not (gives_values and is_spared(each))]

    def overhead(self) -> sp.Expr:
        """What the forward stage takes for one item at a time, beside its work in vectors."""
        return sp.expand(sp.Add(*map(self._overhead, self._counted("forward"))))

    @cached_property
    def leans_on_routines(self) -> bool:
        """Whether long routines outweigh the forward stage's loops, so that those and the calls
        between them are not worth much compile time."""
        balance = sp.S.Zero
        for step in self.steps("forward"):
            if isinstance(step.primitive, RoutineCall):
                balance += self._work(step) * int(step.primitive.routine.long)
            elif not isinstance(step.primitive, Product):
                balance -= self._work(step)
        return nominal(balance) > 0

    @cached_property
    def is_tiny(self) -> bool:
        """Whether moving its items into lanes and out takes much of its time."""
        is_short = (work := self.work("forward")).is_Integer and work <= _TINY
        return bool(self.target.is_batched and is_short and not self.leans_on_routines)

    @cached_property
    def savings(self) -> dict[int, sp.Expr]:
        """By position: the forward stage's work on moving an input, if sharing it spares that."""
        sources = self.linearization.stages["forward"].sources
        primitives = (step.primitive for step in self.every_step())
        factors = (each.factor for each in primitives if isinstance(each, SourceProduct))
        positions = (each.position for each in factors if each.stage == "forward")
        return {at: _TRANSPOSING * entry_count(sources[at].shape) for at in positions}

    def step_work(self, loop: Loop) -> sp.Expr:
        return sp.Add(*map(self._work, loop.steps()))

    def _overhead(self, step: Statement) -> sp.Expr:
        if isinstance(loop := step.primitive, Loop):
            return _expected_steps(loop) * sp.Add(*map(self._overhead, loop.steps()))
        if isinstance(step.primitive, Invoke):
            return step.primitive.plan.overhead()
        if isinstance(step.primitive, RoutineCall):
            return _BLAS_CALL + step.primitive.routine.overhead()
        if isinstance(step.primitive, Product):
            return _BLAS_CALL
        # Loops of run-time length are slow to start, and only some become vector code.
        rows, columns = step.target.shape or (0, 0)
        is_real = not (step.target.is_complex or step.target.integer)
        is_plain = is_real and not isinstance(step.primitive, (Lookup, Recurrence))
        is_one_loop = (columns == 1 and is_plain) or isinstance(step.primitive, (Load, Store))
        return _LOOP if is_one_loop else _LOOP + _LOOP * rows

    def _work(self, step: Statement) -> sp.Expr:
        if isinstance(loop := step.primitive, Loop):
            return _expected_steps(loop) * self.step_work(loop)
        if isinstance(step.primitive, Invoke):
            return step.primitive.plan.work("forward")
        if isinstance(step.primitive, (Effect, StoreRow)):
            return entry_count(step.operands[-1].shape)
        if isinstance(step.primitive, Product):
            factor = 4 if step.target.is_complex else 1
            return factor * entry_count(step.target.shape) * step.operands[0].shape[1]
        if isinstance(step.primitive, RoutineCall):
            return self.target.parts**2 * step.primitive.routine.work()
        if isinstance(step.primitive, LoadFactor):
            return _TRANSPOSING * entry_count(step.target.shape)
        if isinstance(step.primitive, AddOuterProduct):
            return entry_count(step.primitive.shape)
        if isinstance(step.primitive, AddToTable):
            return _LOOKUP * entry_count(step.operands[1].shape)
        if isinstance(step.primitive, Lookup) or self.tables.strides.keys() & step.operands:
            each = _BISECTION if step.primitive is SEARCH else _LOOKUP
            return each * entry_count(step.target.shape)
        if isinstance(getattr(step.primitive, "inner", step.primitive), FromScipy):
            return _SPECIAL * entry_count(step.target.shape)
        shape = step.target.shape or (step.operands[0].shape if step.operands else ())
        moved = isinstance(step.primitive, (Load, Store)) and shape and self.target.in_lanes
        return entry_count(shape) * (_TRANSPOSING if moved else self.fusion.size(step))


def _expected_steps(loop: Loop) -> sp.Expr:
    return sp.Integer(_USUAL_STEPS) if loop.kind.has_test else loop.kind.steps


def specialise(
    forward: Program, interface: Interface, modes: tuple[str, ...], sizes: Sizes
) -> Linearization:
    """The part of planning that is the same for both layouts."""
    ordered = order_chains(bind_sizes(forward, sizes))
    return open_loops(linearize_for_kernels(ordered, interface, modes))


def matrix_shapes(linearization: Linearization, tables: Tables) -> list[Shape]:
    """Those in the workspace, but for sequences, which pass through the cache a row at a time."""
    statements, sources = linearization.statements, linearization.stages["forward"].sources.values()
    lengths = {each.primitive.steps for each in statements if isinstance(each.primitive, Start)}
    bodies = (x.primitive.body for x in statements if isinstance(x.primitive, Call))
    inner = (each.target for body in dict.fromkeys(bodies) for each in body.statements)
    values = (*sources, *(statement.target for statement in statements), *inner)
    shapes = dict.fromkeys(x.shape for x in values if x.shape and tables.takes_memory(x))
    return [each for each in shapes if not any(_is_sequence(each, steps) for steps in lengths)]


def _is_sequence(shape: Shape, steps: sp.Expr) -> bool:
    """Whether just one side is about as long as a loop, which may skip a few entries."""
    gaps = [side - steps for side in shape]
    return sum(bool(gap.is_Integer and abs(gap) <= _USUAL_STEPS) for gap in gaps) == 1


def make_plan(linearization: Linearization, tables: Tables, batched: int, target: Target) -> Plan:
    steps = select_steps(linearization, tables, target, partial(_callee, target=target))
    steps = transpose_factors(skip_untaken_branches(steps, target.in_lanes))
    guards = assign_guards(steps, linearization, batched, target.is_exported)
    steps = fold_into_products(steps, guards, target)
    if target.is_batched and target.field == "real" and batched:
        steps = share_factors(steps, guards)
    if target.is_batched:
        guards = remember_rows(steps, guards)
    fusion = Fusion(steps, guards, tables.strides, target)
    scheduler = Scheduler(fusion, guards, target.in_lanes)
    stages = {stage: scheduler.stage(stage) for stage in linearization.stages}
    memory = assign_buffers(stages, fusion, guards)
    return Plan(linearization, tables, target, batched, stages, guards, fusion, memory)


def _callee(body: Program, target: Target) -> Plan:
    def plan() -> Plan:
        stage = Stage(dict(enumerate(body.inputs)), dict(enumerate(body.outputs)))
        opened = open_loops(Linearization(body.name, body.statements, {"forward": stage}))
        return replace(make_plan(opened, find_tables(opened, ()), 0, target), is_callee=True)

    return body.derived(target, plan)

"""Plans an op for one item, and builds its stages as trees."""

from collections.abc import Sequence
from itertools import groupby, product

from symkern.codegen.emit.entries import reported
from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.stages import StageWriter
from symkern.codegen.emit.variables import CALL, STATUS
from symkern.codegen.generator import require_addressable
from symkern.codegen.passes.schedule import Unit
from symkern.codegen.passes.tables import find_tables, looked_up_inputs, with_rows
from symkern.codegen.passes.unrolling import unroll_jacobian
from symkern.codegen.plan import Plan, make_plan, matrix_shapes, specialise
from symkern.codegen.steps import StoreJacobian, Target
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Cast,
    Entry,
    Function,
    If,
    Local,
    Member,
    Return,
    call,
)
from symkern.codegen.tree.passes import finished
from symkern.core.interface import Interface, Sizes
from symkern.symbolic.programs.program import Program

_PATIENCE = 4
"""With one item, a pass for each row of a Jacobian costs far more than it does in lanes. And an
export is compiled once."""


def plan_for_one(
    interface: Interface, forward: Program, target: Target, sizes: Sizes, modes: tuple[str, ...]
) -> Plan:
    linearization = specialise(forward, interface, modes, sizes)
    tables = with_rows(find_tables(linearization, looked_up_inputs(forward)), linearization)
    require_addressable(matrix_shapes(linearization, tables), sizes)
    return make_plan(linearization, tables, 0, target)


def plan_whole_jacobian(interface: Interface, forward: Program, plan: Plan) -> Plan | None:
    """From a Plan of fixed size, if straight-line code suits it."""
    suits = plan.target.field == "real" and not interface.has_loops
    if not (whole := suits and unroll_jacobian(plan.linearization, _PATIENCE)):
        return None
    return make_plan(whole, find_tables(whole, looked_up_inputs(forward)), 0, plan.target)


class ItemWriter(StageWriter):
    """Adds the functions of each stage to a list, in place of printing them."""

    def __init__(
        self,
        plan: Plan,
        routines: Routines,
        size_names: Sequence[str],
        callees: dict[Plan, tuple[str, str]],
        functions: list[Function],
        row_length: int | None = None,
    ) -> None:
        """`row_length` is that of a Jacobian whose blocks lie side by side."""
        super().__init__(plan, routines, size_names, callees)
        self._functions, self._row_length = functions, row_length

    def write(self, stage: str, name: str) -> str:
        bodies = self._bodies(stage, name, name)
        if name not in bodies:
            parts = list(bodies)[: len(self._plan.stages[stage])]
            bodies = {name: [*(reported(call(x, CALL)) for x in parts), Return(STATUS)]} | bodies
        self._functions += [
            finished(Function(x, (CALL,), body, False)) for x, body in bodies.items()
        ]
        return name

    def _writer_of(self, callee: Plan) -> StageWriter:
        return ItemWriter(callee, self._routines, self._size_names, self._callees, self._functions)

    def _unit(self, unit: Unit) -> Block:
        """A Jacobian's blocks follow the outputs among the results, each output's in turn."""
        if not isinstance(store := unit[0].primitive, StoreJacobian):
            return super()._unit(unit)
        stage, statements = self._plan.linearization.stages["forward"], Block()
        output, widths = store.position - len(stage.results), dict(store.widths)
        pairs = list(product(sorted(stage.jacobians), sorted(widths)))
        placed = zip(store.places(), unit[0].operands, strict=True)
        for source, entries in groupby(placed, key=lambda each: each[0][0]):
            position, length = (
                len(stage.results) + pairs.index((output, source)),
                self._row_length or widths[source],
            )
            block = Local(
                f"block_{position}_", "vec*", Cast("vec*", Entry(Member(CALL, "results"), position))
            )
            copies = [
                Assign(Entry(block, i * length + j), self._entries.entry(x))
                for (_, i, j), x in entries
            ]
            watch = reported(call("watch_block", block, store.rows, widths[source], length))
            statements.append(If(block, [*copies, watch]))
        return statements

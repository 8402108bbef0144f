"""The variables of a stage's functions: their types, and the addresses of those in memory."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import sympy as sp

from symkern.codegen.emit.names import choose_names
from symkern.codegen.emit.spelling import polynomial
from symkern.codegen.loop_steps import Loop
from symkern.codegen.plan import Plan
from symkern.codegen.steps import VALUE, Load, Store
from symkern.codegen.tree.nodes import (
    Bits,
    Cast,
    Entry,
    Expression,
    Local,
    Member,
    Symbol,
    call,
    infix,
    sum_of,
)
from symkern.symbolic.programs.values import Value

CALL, BLOCK = Symbol("call", "const Call*"), Symbol("block", "ptrdiff_t")
STATUS = Local("status", "int", 0)
SCRATCH, SHARED = (Local(x, "vec*", Cast("vec*", Member(CALL, x))) for x in ("scratch", "shared"))
# Dummies, so that a size called i is not taken for a counter.
COUNTERS = [sp.Dummy(f"#{name}", integer=True) for name in "ijkl"]


def operand_set(operands: int) -> Expression:
    rest = Bits(operands & ~VALUE)
    if not operands & VALUE:
        return rest
    return infix(Symbol("VALUE"), "|", rest) if rest.value else Symbol("VALUE")


def sources_of(stage: str) -> Expression:
    """A stage's sources, as any stage finds them."""
    return Member(CALL, "inputs" if stage == "forward" else "sources")


class Variables:
    def __init__(self, plan: Plan, size_names: Sequence[str]) -> None:
        self._plan = plan
        sizes, names = choose_names(plan, size_names)
        integers = {each.name: Local(each.name[1:], "ptrdiff_t") for each in COUNTERS}
        for at, (size, name) in enumerate(sizes.items()):
            integers[size] = Local(name, "ptrdiff_t", Entry(Member(CALL, "sizes"), at))
        self.counters: dict[Value, sp.Symbol] = {}
        for loop, primitive, _ in plan.every_step():
            if isinstance(primitive, Loop):
                self.counters[loop] = primitive.kind.counter
                integers[primitive.kind.counter.name] = Local(names[loop], "ptrdiff_t")
        self.index = cache(partial(polynomial, symbol=integers.__getitem__))
        """A polynomial of sizes and counters."""
        self._borrowed = {} if plan.target.in_lanes or plan.is_callee else _borrowed_matrices(plan)
        self.locals = {value: self._local(value, name) for value, name in names.items()}

    def _local(self, value: Value, name: str) -> Local:
        kind, memory = type_of(value), self._plan.memory
        if value not in memory.slots:
            return Local(name, kind)
        saved, offset = memory.slots[value]
        start = sum_of(self._saved(value) if saved else SCRATCH, self.index(offset))
        if value in memory.taped:
            start = call("taped", CALL, self.index(offset))
        if value in self._borrowed:
            start = self._borrowed[value](start)
        return Local(name, f"{kind}*", start if kind == "vec" else Cast(f"{kind}*", start))

    def _saved(self, value: Value) -> Expression:
        guard = self._plan.guards[value]
        inputs = operand_set(guard.needs) if guard.hoisted else Symbol("EVERY_BLOCK")
        return call("saved", CALL, BLOCK, inputs)


def type_of(value: Value) -> str:
    return "num" if value.is_complex else "ints" if value.integer else "vec"


def _borrowed_matrices(plan: Plan) -> dict[Value, Callable[[Expression], Expression]]:
    """Those that can stay in the caller's arrays, and their addresses from that of their slots."""
    addresses: dict[Value, Callable[[Expression], Expression]] = {}
    for mode, stage in plan.linearization.stages.items():
        # Outputs may share memory, so one of several must not be read back from there.
        may_overlap = mode == "forward" and len(stage.results) > 1
        readers = (x for x in plan.every_step() if may_overlap and type(x.primitive) is not Store)
        read_back = {value for step in readers for value in plan.fusion.reads(step)}
        for target, primitive, operands in plan.steps(mode):
            if isinstance(primitive, Load) and target.shape and not target.integer:
                sources = sources_of(mode)
                addresses[target] = partial(
                    call, "borrowed_source", sources, primitive.position, BLOCK
                )
            elif type(primitive) is Store and operands[0].shape and not operands[0].integer:
                (value,), slot = operands, plan.memory.slots.get(operands[0])
                if slot and not slot.saved and value not in addresses and value not in read_back:
                    place = primitive.position, BLOCK
                    addresses[value] = (
                        partial(call, "borrowed_output", CALL, *place, len(stage.sources))
                        if mode == "forward"
                        else partial(call, "borrowed", Member(CALL, "results"), *place)
                    )
    return addresses

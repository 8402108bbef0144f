"""One run of a definition's function: its statements, and the symbols that stand for them."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering import closures
from symkern.symbolic.lowering.scope import SYMBOL_TYPES
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.names import Namespace
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import Shape, SizeSymbol
from symkern.symbolic.programs.values import ANY_SOURCE, ZERO, Literal, Origin, Value, Variable
from symkern.symbolic.stabilisation.rewrites import stabilised
from symkern.symbolic.tracing import calculus
from symkern.symbolic.tracing.context import Tracer, to_sympy
from symkern.symbolic.tracing.matrix import TracedMatrix
from symkern.symbolic.tracing.places import Places
from symkern.symbolic.tracing.symbols import Recipe, Step, Traced, TracedScalar

MAX_OPERATIONS = 20_000
"""The most assignments that a definition's program may have."""
_MAX_RECORDED = 3 * MAX_OPERATIONS
"""With those that no output needs."""


class _TooLongError(DefinitionError):
    def __init__(self) -> None:
        super().__init__(
            f"the program has more than {MAX_OPERATIONS:,} operations, which is the limit. "
            "Write a repeated part as a loop or as a definition of its own, or keep "
            "matrices symbolic instead of explicit."
        )


class _Recorder(Builder):
    def __init__(self, eager: bool) -> None:
        super().__init__()
        self._eager, self._places = eager, Places()

    def _new_origin(self, shape: Shape) -> Origin:
        # A scalar that stays SymPy's expression is recorded long after the line that wrote it.
        if self._origin.place or not (self._eager or shape):
            return self._origin
        return Origin(self._places.current(), self._origin.derivative_of)

    def simplified(self, primitive: Primitive, operands: Sequence[Value]) -> Value | None:
        if len(self.statements) == _MAX_RECORDED:
            raise _TooLongError
        # ``diff`` and ``subs`` may name a matrix or its entries, so no step may bypass them.
        sources = [self.producer(each) for each in operands if each.shape]
        if isinstance(primitive, Window):
            bypasses = any(
                x and isinstance(x.primitive, (Assemble, matrices.Fill)) for x in sources
            )
        else:
            is_additive = primitive in (scalars.ADD, scalars.SUBTRACT, scalars.NEGATE, scalars.ABS)
            bypasses = is_additive and any(x and x.primitive is scalars.NEGATE for x in sources)
        return None if bypasses else super().simplified(primitive, operands)


class Content(IntEnum):
    """What an expression holds. Of its parts, the greatest counts."""

    CONSTANTS = 0
    TRACED_VALUES = 1
    OTHER_SYMBOLS = 2


class Trace(Tracer):
    def __init__(self, eager: bool) -> None:
        super().__init__(_Recorder(eager), eager)
        self._symbols: dict[Value, sp.Basic] = {}
        self._entries: dict[Value, list[sp.Basic]] = {}
        self._indexed_by_size: set[Value] = set()
        self._contents: dict[int, tuple[Any, Content]] = {}
        self._names = Namespace()

    def argument(
        self, name: str, shape: Shape, is_complex: bool = False, integer: bool = False
    ) -> sp.Basic:
        return self.symbol(self.builder.add_input(name, shape, is_complex, integer=integer))

    def finish(self, name: str, outputs: Sequence[Value]) -> Program:
        if any(each.sources == ANY_SOURCE for each in outputs):
            raise DefinitionError(
                "the argument of a function given to sy.scan, sy.grad or the like is used "
                "outside that function"
            )
        program = stabilised(self.builder.finish(name, outputs))
        if sum(map(len, (program, *program.bodies))) > MAX_OPERATIONS:
            raise _TooLongError
        return program

    # Between SymPy's values and recorded ones

    def symbol(self, value: Value) -> sp.Basic:
        """The SymPy value that stands for a recorded one."""
        if isinstance(value, Literal):
            return value.value
        if value not in self._symbols:
            with self.suspended():
                self._symbols[value] = symbol = self._new_symbol(value)
                self.scope.symbols[symbol] = value
        return self._symbols[value]

    def _new_symbol(self, value: Variable) -> sp.Basic:
        name, producer = self._names.claim(value.name), self.builder.producer(value)
        if value.shape:
            symbol = TracedMatrix(name, *value.shape)
        else:
            symbol = TracedScalar(name, real=None if value.is_complex else True)
        symbol.owner, symbol.value = self, value
        if producer and not value.shape:
            if isinstance(producer.primitive, Window):
                self._entries.setdefault(producer.operands[0], []).append(symbol)
                if not all(at.is_Integer for at in producer.primitive.placement.origin):
                    self._indexed_by_size.add(producer.operands[0])
            elif self.eager and isinstance(producer.primitive, (Elementwise, WithRule)):
                symbol.__class__, self._has_steps = Step, True
        return symbol

    def recorded(
        self, node: Callable[[], sp.Basic], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        """``function(*arguments)``, recorded as `node` spells it. None if that must wait."""
        if not self.eager or self.is_suspended or self.content(arguments) != Content.TRACED_VALUES:
            return None
        with self.opaque():
            written = node()
        with self.suspended():
            symbol = self.attempt(written)
            if isinstance(symbol, Step) and not symbol.recipe and symbol not in arguments:
                symbol.remember(Recipe(function, arguments))
        return symbol

    def settled(self, result: Any) -> Any:
        """What SymPy has built of traced values, recorded if that need not wait."""
        if not self.eager or not isinstance(result, sp.Basic) or result.is_Matrix:
            return result
        with self.suspended():
            is_ready = self.content(result) == Content.TRACED_VALUES
            symbol = self.attempt(result) if is_ready else None
        return result if symbol is None else symbol

    def attempt(self, expression: sp.Basic) -> Any:
        """Its symbol, or None: what does not compile is an error only if an output needs it."""
        try:
            return self.symbol(self.lower(expression))
        except _TooLongError:
            raise
        except DefinitionError:
            return None

    def content(self, node: Any) -> Content:
        if isinstance(node, Traced):
            return Content.TRACED_VALUES if node.owner is self else Content.OTHER_SYMBOLS
        if isinstance(node, (tuple, list)):
            return max(map(self.content, node), default=Content.CONSTANTS)
        if not isinstance(node, sp.Basic) or isinstance(node, SizeSymbol):
            return Content.CONSTANTS
        pending = [node]
        while id(node) not in self._contents:  # Without recursion: a tree may be deep.
            part = pending[-1]
            parts = () if isinstance(part, (*SYMBOL_TYPES, sp.Atom)) else part.args
            unseen = [x for x in parts if not self._is_seen(x)]
            pending += unseen
            if not unseen:
                self._contents[id(part)] = pending.pop(), self._own_content(part)
        return self._contents[id(node)][1]

    def _is_seen(self, node: Any) -> bool:
        is_plain = isinstance(node, (Traced, SizeSymbol)) or not isinstance(node, sp.Basic)
        return is_plain or id(node) in self._contents

    def _own_content(self, node: sp.Basic) -> Content:
        if isinstance(node, SYMBOL_TYPES) and not isinstance(node, sp.Derivative):
            return Content.OTHER_SYMBOLS
        if isinstance(node, (sp.Sum, sp.Lambda)):  # They bind symbols.
            with self.opaque():
                return self.content(list(node.free_symbols))
        return self.content(node.args)

    # What SymPy asks of a traced value

    def symbols_behind(self, value: Variable) -> list[sp.Basic]:
        """Those that a value depends on. With a whole matrix come its entries, and not the
        reverse: two entries of one matrix are independent, unless some size makes them one."""
        if self._is_opaque:
            return []
        behind: dict[sp.Basic, None] = {}
        for target, primitive, operands in self.builder.ancestors([value]):
            if not isinstance(primitive, Window) or target.shape:
                behind |= dict.fromkeys(x for each in operands for x in self._symbols_of(each))
            elif self.eager and operands[0] in self._indexed_by_size:
                siblings = self._entries.get(operands[0], ())
                behind |= dict.fromkeys(x for x in siblings if self._may_coincide(x.value, target))
        behind |= dict.fromkeys(self._symbols_of(value))
        return [each for each in behind if each.value is not value]

    def _may_coincide(self, *entries: Variable) -> bool:
        one, other = (closures.viewed(self.builder, each)[1] or Placement() for each in entries)
        gaps = (a - b for a, b in zip(one.origin, other.origin, strict=True))
        return not any(gap.is_Integer and gap for gap in gaps)

    def _symbols_of(self, value: Value) -> list[sp.Basic]:
        own = self._symbols.get(value)
        return [own] * (own is not None and type(own) is not Step) + self._entries.get(value, [])

    def derivative(self, traced: Traced, symbol: sp.Basic) -> sp.Basic:
        with self.suspended():
            if self.content(symbol) != Content.TRACED_VALUES:
                return self.symbol(self.builder.broadcast(ZERO, traced.value.shape))
            variable = self.lower(symbol)
            assert isinstance(variable, Variable)
            return self.symbol(calculus.derivative(self.builder, traced.value, variable))

    def substituted(self, traced: Traced, rule: Mapping[Any, Any]) -> sp.Basic:
        """A traced value with each of the rule's keys replaced in the steps that led to it."""
        with self.suspended():
            changes: dict[Variable, Value] = {}
            for old, new in rule.items():
                is_symbol = isinstance(old, SYMBOL_TYPES) and not isinstance(old, Step)
                if isinstance(traced, Step) and not is_symbol:
                    self.retrace()  # SymPy's matching is algebraic.
                found = self.attempt(old) if self.content(old) == Content.TRACED_VALUES else None
                if isinstance(found, Traced) and self.content(new) != Content.OTHER_SYMBOLS:
                    self._require_sole_use(found.value, traced.value)
                if isinstance(found, Traced) and self._reaches(found.value, traced.value):
                    changes[found.value] = self._replacement(old, new)
            if not changes:
                return traced
            return self.symbol(closures.substituted(self.builder, traced.value, changes))

    def _require_sole_use(self, old: Variable, value: Variable) -> None:
        """A looked-up entry can be replaced only where nothing else reads its matrix."""
        if table := closures.table_of(self.builder, old):
            steps = (x for x in self.builder.ancestors([value]) if x.target is not old)
            if value is table or any(table in each.operands for each in steps):
                closures.require_fixed_place(self.builder, old)

    def _reaches(self, old: Variable, value: Variable) -> bool:
        whole = closures.viewed(self.builder, old)[0]
        if old is value or (not old.shape and old is not whole):
            return old is value or self._symbols[old] in self.symbols_behind(value)
        ancestors = self.builder.ancestors([value], after=self.builder.position(whole))
        return whole is value or any(whole in each.operands for each in ancestors)

    def _replacement(self, old: sp.Basic, new: Any) -> Value:
        new = to_sympy(new)
        if self.content(new) != Content.OTHER_SYMBOLS:
            return self.lower(new)
        self.retrace()
        raise DefinitionError(
            f"SymPy cannot put a symbol of its own in place of {old} inside the result of a matrix "
            "operation. diff, and subs of the definition's own values, work through those. For "
            "other routines, work on explicit matrices: sp.Matrix(A)."
        )

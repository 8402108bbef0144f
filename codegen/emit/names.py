"""What a kernel's sizes and variables are called. A condition is named for what it tests."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from symkern.codegen.emit.templating import TEMPLATES
from symkern.codegen.loop_steps import Effect, Loop
from symkern.codegen.plan import Plan
from symkern.codegen.steps import Report, Store
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.integers import Count
from symkern.symbolic.primitives.matrices import ANY
from symkern.symbolic.programs.names import Namespace, to_identifier
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.values import Literal, Value

_LONGEST_CONDITION = 36
# Each relation in words, and the same with its sides exchanged.
_RELATIONS = {
    "less": ("below", "above"),
    "less_equal": ("at_most", "at_least"),
    "equal": ("is", "is"),
    "not_equal": ("is_not", "is_not"),
}
_IDIOMS = {
    "below_0": "negative",
    "above_0": "positive",
    "is_0": "zero",
    "is_not_0": "nonzero",
    "below_tiny": "small",
    "at_most_tiny": "small",
    "is_itself": "not_nan",
    "is_not_itself": "nan",
}
_CYTHON_WORDS = """
    DEF ELIF ELSE IF NULL Py_ssize_t api bint by cdef char cimport complex const cpdef cppclass
    ctypedef cython double enum exec extern float fused gil include inline int long max min new
    noexcept nogil object packed print ptrdiff_t public range readonly short signed size_t sizeof
    struct typeof union unsigned void volatile
    Kernel EVERY_BLOCK VALUE block call i j k l run_total complex_run_total long_sum scratch
    shared status
"""


@cache
def _reserved_names() -> frozenset[str]:
    """What a variable must not be called. Routines start with an underscore, variables never."""
    declared = re.findall(r'(\w+) "', (TEMPLATES / "lanes.pxd").read_text(encoding="utf-8"))
    return frozenset((*declared, *_CYTHON_WORDS.split(), "INFINITY", "NAN", "Call", "Set", "Stage"))


def choose_names(plan: Plan, size_names: Sequence[str]) -> tuple[dict[str, str], dict[Value, str]]:
    """Those of the sizes, and those of the variables."""
    namespace = Namespace(_reserved_names())
    sizes = {name: namespace.claim(name) for name in size_names}
    # Sources first, so that they keep their own names.
    sources = (x for stage in plan.linearization.stages.values() for x in stage.sources.values())
    names: dict[Value, str] = {each: namespace.claim(each.name) for each in dict.fromkeys(sources)}
    for step in plan.every_step():
        if step.target not in names and not isinstance(step.primitive, (Store, Report, Effect)):
            names[step.target] = namespace.claim(_hint(step, plan.fusion.inlined, names))
        if isinstance(step.primitive, Loop):
            names |= {place: namespace.claim(place.name) for _, place in step.primitive.runs}
    return sizes, names


def _hint(step: Statement, inlined: Mapping[Value, Statement], names: Mapping[Value, str]) -> str:
    def words(value: Value) -> str:
        while value in inlined and not isinstance(inlined[value].primitive, Elementwise):
            if isinstance(count := inlined[value].primitive, Count):
                return (
                    "index"
                    if value.shape
                    else re.sub(r"\W", "", str(count.extent).replace("-", "minus_"))
                )
            value = inlined[value].operands[0]  # A view goes by what it shows.
        if value in inlined:
            return to_identifier(_hint(inlined[value], inlined, names))
        return _number(value) if isinstance(value, Literal) else names[value]

    target, primitive, operands = step
    if not (target.boolean and operands) or not (
        isinstance(primitive, Elementwise) or primitive is ANY
    ):
        return target.name
    if primitive.name in _RELATIONS:
        exchanged = isinstance(operands[0], Literal)
        subject, other = operands[::-1] if exchanged else operands
        relation = _RELATIONS[primitive.name][exchanged]
        return _phrase(words(subject), relation, "itself" if other is subject else words(other))
    first, *rest = map(words, operands)
    if rest:
        # The shorter one is the simpler test, and stays if there is no room for both.
        first, second = sorted((first, *rest), key=len)
        return _phrase(first.removesuffix(f"_{primitive.name}_other"), primitive.name, second)
    if primitive.name == "not":
        # `not` would seem to apply to the first test alone.
        word = "unless" if "_and_" in first or "_or_" in first else "not"
        return f"{word}_{first}"[:_LONGEST_CONDITION]
    return f"{primitive.name}_{first}"[:_LONGEST_CONDITION]


def _phrase(subject: str, relation: str, other: str) -> str:
    predicate = _IDIOMS.get(f"{relation}_{other}", f"{relation}_{other}")
    if len(f"{subject}_{predicate}") > _LONGEST_CONDITION:
        predicate = min(predicate, f"{relation}_other", key=len)
    return f"{subject[: _LONGEST_CONDITION - len(predicate) - 1]}_{predicate}"


def _number(literal: Literal) -> str:
    """As a part of a name: -0.5 is minus_0p5."""
    if not literal.value.is_Number:
        return "constant"
    value = float(literal.value)
    digits = "tiny" if 0 < abs(value) < 1e-3 else f"{abs(value):.4g}"
    return "minus_" * (value < 0) + digits.replace(".", "p").replace("+", "")

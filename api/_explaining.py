"""Says where an op's first non-finite result comes from.

The kernels find the item, and the interpreter then runs that item alone.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symkern.core.interface import MODES, Slot, as_numbers, field_of
from symkern.runtime.arguments import Array, Checker, Inputs
from symkern.runtime.reporting import describe_item
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.differentiation.linearization import for_interpreter, linearize
from symkern.symbolic.programs.causes import describe_cause, non_finite
from symkern.symbolic.programs.interpreter import RoundedRun
from symkern.symbolic.programs.stepping import TooManyStepsError

# What the interpreter runs for each mode. With seeds of 1, that meets every entry of a Jacobian.
_PROGRAMS = {mode: [mode] for mode in MODES} | {"jacobian": ["jvp", "vjp"], "hessian": ["hvp"]}
_ENTRIES_AT_ONCE = 2**20


class _ImpatientRun(RoundedRun):
    patience = 1100  # A few seconds' worth, and past the default limit of a fixed point.


class _Question(NamedTuple):
    op: Any
    blueprint: Callable[[], Blueprint]
    mode: str
    wrt: tuple[int, ...]
    params: Mapping[str, float]


def explain(
    op: Any,
    blueprint: Callable[[], Blueprint],
    checker: Checker,
    inputs: Sequence[Any],
    mode: str,
    wrt: Any,
    params: dict[str, float],
) -> str | None:
    """The work of ``Op.explain``."""
    checker.option("mode", mode, list(_PROGRAMS))
    checked = checker.inputs(inputs, params)
    checked = checked._replace(arrays=[*checked.gathered()])
    question = _Question(op, blueprint, mode, checker.wrt(wrt), params)
    texts: dict[tuple[int, ...], str] = {}
    # A warning is about a NaN from finite inputs, which may follow an item that is quietly bad.
    for only_reported in (False, True):
        with np.errstate(invalid="ignore"):
            found = next(_bad_items(question, checked, only_reported), None)
        if found is None or found[0] in texts:
            break
        index, result, item = found
        where = f" of {describe_item(index)}" if index else ""
        cause = _cause(question, checked, result, item)
        texts[index] = f"{op.name}: {result}{where} is not finite.\n{cause}"
    return "\n\n".join(texts.values()) or None


def _bad_items(
    question: _Question, inputs: Inputs, only_reported: bool
) -> Iterator[tuple[tuple[int, ...], str, list[Array]]]:
    """The index, the first non-finite result and the inputs of the first such item in each part
    of the batch. Each item gets inputs of its own, so that no derivative is summed over several."""
    batch = inputs.shapes.batch
    for items in _suspects(question, inputs, only_reported):
        part = _part(inputs, items, keeps_shared=False)
        excused = ~np.all([_for_all(np.isfinite(array)) for array in part], axis=0)
        fine = {
            name: _for_all(~np.isnan(x)) | excused if only_reported else _for_all(np.isfinite(x))
            for name, x in _numbers(question, part).items()
        }
        if bad := [(int(each.argmin()), name) for name, each in fine.items() if not each.all()]:
            at, name = min(bad, key=lambda each: each[0])
            index = tuple(map(int, np.unravel_index(items[at], batch)))
            yield index, name, [array[at] for array in part]


def _part(inputs: Inputs, items: Array, keeps_shared: bool) -> list[Array]:
    """These items of each input, in the dtype of the call."""
    batch, part = inputs.shapes.batch or (1,), []
    indices = np.unravel_index(items, batch)
    described = zip(inputs.gathered(), inputs.shapes.inputs, inputs.interface.inputs, strict=True)
    for array, item, slot in described:
        is_kept = keeps_shared and array.shape == item
        own = array if is_kept else np.broadcast_to(array, batch + item)[indices]
        part.append(own if slot.is_integer else own.astype(slot.dtype_in(inputs.dtype), copy=False))
    return part


def _suspects(question: _Question, inputs: Inputs, only_nan: bool) -> Iterator[Array]:
    """Runs of items that are short enough for each to have a copy of what the batch shares. Where
    that is a large table, longer runs are first ruled out without the copies."""
    shapes, total = inputs.shapes, math.prod(inputs.shapes.batch)
    pairs = zip(inputs.gathered(), shapes.inputs, strict=True)
    entries = 1 + sum(map(math.prod, (*shapes.inputs, *shapes.outputs)))
    own = entries - sum(array.size for array, item in pairs if array.shape == item)
    short = 1 + _ENTRIES_AT_ONCE // entries ** (1 if question.mode in MODES else 2)
    long = 1 + _ENTRIES_AT_ONCE // own if question.mode in MODES else short

    def is_bad(items: Array) -> bool:
        results = _numbers(question, _part(inputs, items, keeps_shared=True)).values()
        return any((np.isnan(x) if only_nan else ~np.isfinite(x)).any() for x in results)

    def runs(start: int, stop: int) -> Iterator[Array]:
        if stop - start <= short:
            yield np.arange(start, stop)
        elif is_bad(np.arange(start, stop)):
            yield from runs(start, middle := (start + stop) // 2)
            yield from runs(middle, stop)

    for start in range(0, total, long):
        yield from runs(start, min(start + long, total))


def _numbers(question: _Question, inputs: Sequence[Array]) -> dict[str, Array]:
    return {name: as_numbers(x) for name, x in _results(question, inputs).items() if x is not None}


def _for_all(holds: Array) -> Any:
    """Whether it holds at every entry of each item."""
    return holds.all(axis=tuple(range(1, holds.ndim)))


def _results(question: _Question, inputs: Sequence[Array]) -> dict[str, Any]:
    """What the kernels give in a mode, with seeds of 1."""
    op, _, mode, wrt, params = question
    tangents = [1.0 if at in wrt else None for at in range(op.num_inputs)]
    cotangents = 1.0 if op.num_outputs == 1 else [1.0] * op.num_outputs

    def of_outputs(kind: str, results: Any) -> dict[str, Any]:
        return _named(kind, op.output_schema, [results] if op.num_outputs == 1 else results)

    if mode == "vjp":
        return _named(mode, op.input_schema, op.vjp(inputs, cotangents, wrt=wrt, **params))
    if mode == "hvp":
        return _named(
            mode, op.input_schema, op.hvp(inputs, tangents, cotangents, wrt=wrt, **params)
        )
    if mode == "hessian":
        return {"the Hessian": op.hessian(*inputs, wrt=wrt, **params)}
    values = of_outputs("forward", op(*inputs, **params))
    if mode == "jvp":
        return values | of_outputs(mode, op.jvp(inputs, tangents, **params)[1])
    if mode == "jacobian":
        blocks = of_outputs("jvp", op.jacobian(*inputs, wrt=wrt, **params))
        return values | {name: block and block.array for name, block in blocks.items()}
    return values


def _named(mode: str, slots: Sequence[Slot], results: Sequence[Any]) -> dict[str, Any]:
    return {_name(mode, slot): result for slot, result in zip(slots, results, strict=True)}


def _name(mode: str, slot: Slot) -> str:
    kind = {"jvp": "the derivative of ", "vjp": "the gradient in ", "hvp": "the hvp in "}
    return kind.get(mode, "") + slot.name


def _cause(question: _Question, inputs: Inputs, result: str, item: Sequence[Array]) -> str:
    _, blueprint, mode, wrt, _ = question
    interface, forward = blueprint().variant(field_of(inputs.dtype.name))
    slots = tuple(x._replace(differentiable=at in wrt) for at, x in enumerate(interface.inputs))
    for stage in _PROGRAMS[mode]:
        linearization = linearize(forward, interface._replace(inputs=slots), [stage])
        program = for_interpreter(linearization.program(stage))
        given = [*item, *inputs.params]
        seeds = [1.0] * (len(program.inputs) - len(given))
        try:
            run = _ImpatientRun(program, inputs.shapes.sizes, [*given, *seeds], inputs.dtype)
        except TooManyStepsError as solver:
            advice = " If the problem is stiff, pass stiff=True." * (str(solver) == "odeint")
            return (
                f"sy.{solver} takes over {_ImpatientRun.patience:,} steps for it, which is more "
                f"than explain follows. Perhaps it reaches max_steps.{advice}"
            )
        names = [
            _name(each, (slots if each in ("vjp", "hvp") else interface.outputs)[at])
            for each in (["forward", stage] if stage == "jvp" else [stage])
            for at in linearization.stages[each].results
        ]
        outputs = dict(zip(names, program.outputs, strict=False))
        for value in [outputs[result]] if result in outputs else outputs.values():
            for entry in non_finite(run, value):
                return describe_cause(run, entry)
    return (
        "The interpreter does not reproduce this: it finds that result finite. It rounds otherwise "
        "than the kernel, so the item is probably at the edge of the domain or of "
        f"{inputs.dtype}'s range, as a nearly singular matrix is."
    )

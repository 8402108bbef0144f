"""``definition.evaluate``: the rules of a call, around the interpreter in place of a kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symkern.core.manifest import Recipe
from symkern.runtime.arguments import Checker
from symkern.runtime.memory import require_array
from symkern.runtime.outputs import pack
from symkern.runtime.reporting import report_invalid
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.differentiation.linearization import for_interpreter
from symkern.symbolic.programs.interpreter import RoundedRun
from symkern.symbolic.programs.program import Program


def evaluate(
    blueprint: Blueprint,
    program_for: Callable[..., Program],
    values: Sequence[Any],
    params: Mapping[str, Any],
) -> Any:
    interfaces = {field: blueprint.variant(field).interface for field in blueprint.options.fields}
    recipe = Recipe(interfaces, blueprint.options, {})
    checker = Checker(recipe, "Inside a definition, call the definition itself.")
    inputs = checker.inputs(values, params)
    interface, shapes = inputs.interface, inputs.shapes
    program = for_interpreter(program_for(dtype=inputs.dtype))
    arrays = [
        np.broadcast_to(array, shapes.batch + item)
        for array, item in zip(inputs.gathered(), shapes.inputs, strict=True)
    ]
    outputs = []
    for slot, shape in zip(interface.outputs, shapes.outputs, strict=True):
        dtype = slot.dtype_in(inputs.dtype)
        require_array(interface.name, shapes.batch + shape, dtype.itemsize)
        outputs.append(np.empty(shapes.batch + shape, dtype))
    bad = []
    for at in np.ndindex(shapes.batch):
        item = [*(array[at] for array in arrays), *inputs.params]
        run = RoundedRun(program, shapes.sizes, item, inputs.dtype)
        *results, is_outside = run.outputs
        for output, result, shape in zip(outputs, results, shapes.outputs, strict=True):
            output[at] = result.reshape(shape)
        is_finite = all(np.isfinite(run[each]).all() for each in program.inputs)
        if is_outside or (is_finite and any(np.isnan(each).any() for each in results)):
            bad.append(at)
    if bad:
        report_invalid(interface.name, bad[0])
    return pack(interface.outputs, outputs)

"""Records a call, so that the driver can repeat it on arrays of the same layouts."""

import importlib
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from symkern.runtime import threads
from symkern.runtime._driver import Shortcut, Shortcuts
from symkern.runtime.arguments import Array, is_readable
from symkern.runtime.evaluation import SOURCE, Evaluation, PartialSums, Results, finished
from symkern.runtime.reporting import report_invalid

if TYPE_CHECKING:
    from symkern.runtime.op import Op

Task = Callable[[Evaluation, Any, Any], Results]


class Calls(Shortcuts):
    def __init__(self, op: "Op") -> None:
        super().__init__(op.params)
        self._op = op

    thread_limit = staticmethod(threads.get_num_threads)

    def report(self) -> None:
        report_invalid(self._op.name)

    def first_time(
        self, task: Task, inputs: Any, seeds: Any, option: Any, params: Any, plain: bool
    ) -> tuple[list[Array | None], Shortcut | None]:
        if not plain and _holds_dask_array(inputs, seeds):
            bridge = importlib.import_module("symkern._bridges.for_dask")
            return bridge.lazy_results(self._op, task, inputs, seeds, option, params), None
        evaluation = self._op._at(inputs, params)
        evaluation.runs = []
        results = task(evaluation, seeds, option)
        repeatable = plain and all(map(is_readable, (*inputs, *seeds)))
        return finished(results), record(evaluation, seeds, results) if repeatable else None


def _holds_dask_array(*groups: Any) -> bool:
    dask = sys.modules.get("dask.array")
    values = (each for group in groups if isinstance(group, (tuple, list)) for each in group)
    return dask is not None and any(isinstance(each, dask.Array) for each in values)


def record(evaluation: Evaluation, seeds: Sequence[Any], results: Results) -> Shortcut | None:
    """None unless one run of the driver made all the results."""
    if not evaluation.runs or len(evaluation.runs) > 1:
        return None
    (run, useful_threads, passes), inputs = evaluation.runs[0], evaluation.inputs
    everything = [*inputs.arrays, *seeds, *inputs.params, *results]
    owners = list(accumulate((each is not None for each in everything), initial=0))
    arguments, first_result = len(inputs.arrays) + len(seeds), len(everything) - len(results)

    homes: dict[int, tuple[Array, int, int]] = {}
    totals: list[tuple[int, int, int]] = []
    layouts: list[Any] = []
    for owner, result in zip(owners[first_result:], results, strict=False):
        if isinstance(result, PartialSums):
            start = 8 * sum(segments * size for _, segments, size in totals)
            homes[id(result.array)] = result.array, -1, start
            totals.append((owner, len(result.array), result.array[0].nbytes // 8))
            layouts.append((result.array.shape[1:], result.dtype))
        elif result is not None:
            homes[id(result)] = result, owner, 0
            layouts.append((result.shape, result.dtype))
        else:
            layouts.append(None)
    unwritten = {key for key, (array, _, _) in homes.items() if array.size}

    # The forward pass reads the leading arguments and the parameters, and a linear pass the rest.
    leading = len(passes[0][1]) - len(inputs.params)
    origins = [*range(leading), *range(arguments, first_result)]
    links, constants, position = [], [], 0
    for mode, sources, outputs, directions in passes:
        for at, operand in enumerate((*sources, *outputs)):
            if not (operand and operand[0].size):
                continue
            array = operand[0]
            if operand[2] != SOURCE:
                whole, owner, start = homes[id(array if array.base is None else array.base)]
                links.append((position + at, owner, start + _address(array) - _address(whole)))
                unwritten.discard(id(whole))
            elif directions is None:
                links.append(
                    (position + at, owners[origins[at] if mode == "forward" else leading + at], 0)
                )
            else:
                constants.append(array)
        position += len(sources) + len(outputs)
    return None if unwritten else Shortcut(run, useful_threads, links, totals, layouts, constants)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])

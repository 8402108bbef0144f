"""Records a call, so that the driver can repeat it on arrays of the same layouts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symkern.core.interface import Interface
from symkern.runtime import threads
from symkern.runtime._driver import Shortcut, Shortcuts
from symkern.runtime.arguments import Array, is_readable
from symkern.runtime.evaluation import SOURCE, Evaluation, PartialSums, Results, finished, total
from symkern.runtime.reporting import report_invalid

Task = Callable[[Evaluation, Any, Any], Results]


class Calls(Shortcuts):
    def __init__(
        self, interface: Interface, at: Callable[[Sequence[Any], dict[str, Any]], Evaluation]
    ) -> None:
        super().__init__(dict(interface.params))
        self._name, self._at = interface.name, at

    thread_limit = staticmethod(threads.get_num_threads)
    total = staticmethod(total)

    def report(self) -> None:
        report_invalid(self._name)

    def first_time(
        self, task: Task, inputs: Any, seeds: Any, option: Any, params: Any, plain: bool
    ) -> tuple[list[Array | None], Shortcut | None]:
        evaluation = self._at(inputs, params)
        evaluation.runs = []
        results = task(evaluation, seeds, option)
        repeatable = (
            plain and len(evaluation.runs) == 1 and all(map(is_readable, (*inputs, *seeds)))
        )
        return finished(results), _shortcut(evaluation, len(seeds), results) if repeatable else None


def _shortcut(evaluation: Evaluation, seed_count: int, results: Results) -> Shortcut | None:
    """Owners are numbered: the inputs, the seeds, the parameters, and then the results."""
    assert evaluation.runs
    (run, useful_threads, passes), inputs = evaluation.runs[0], evaluation.inputs
    arguments = len(inputs.arrays) + seed_count
    first_result = arguments + len(inputs.params)
    arrays = [each.array if isinstance(each, PartialSums) else each for each in results]
    owners: Mapping[int, int] = {id(array): at for at, array in enumerate(arrays)}

    # The forward pass reads the leading arguments and the parameters, and a linear pass the rest.
    leading = len(passes[0][1]) - len(inputs.params)
    origins = [*range(leading), *range(arguments, first_result)]
    links, constants, written, position = [], [], set(), 0
    for mode, sources, outputs, directions in passes:
        for at, operand in enumerate((*sources, *outputs)):
            if operand and operand[0].size:
                array = operand[0]
                if operand[2] != SOURCE:
                    owner = owners[id(array if array.base is None else array.base)]
                    offset = _address(array) - _address(arrays[owner])
                    links.append((position + at, first_result + owner, offset))
                    written.add(owner)
                elif directions is None:
                    links.append(
                        (position + at, origins[at] if mode == "forward" else leading + at, 0)
                    )
                else:
                    constants.append(array)
        position += len(sources) + len(outputs)
    if any(array is not None and at not in written for at, array in enumerate(arrays)):
        return None
    layouts = [
        None
        if array is None or each is None
        else (array.shape, array.dtype, None if each is array else each.dtype)
        for array, each in zip(arrays, results, strict=True)
    ]
    return Shortcut(run, useful_threads, links, layouts, constants)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])

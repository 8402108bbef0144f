"""Compiles exported C as it lies in its folder, and compares it with the op in mpmath."""

import ctypes
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symkern._bridges.loaded import typed_function
from symkern._verification.reference import Point, Reference
from symkern._verification.report import Report
from symkern._verification.sampling import sampled_points
from symkern._verification.scoring import scored
from symkern.codegen.export.arguments import TASKS, Argument, Role, arguments_of
from symkern.codegen.export.files import signature_of
from symkern.codegen.shared_objects import compile_library
from symkern.core.errors import VerificationError
from symkern.core.interface import Interface, field_of
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.domains import Array


class Compiled:
    """An export's functions, on NumPy arrays."""

    def __init__(self, source: Path, record: Any, interface: Interface) -> None:
        if record["signature"] != signature_of(interface):
            raise VerificationError(f"{source} has other arguments than {interface.name} has now")
        self._record, self._interface = record, interface
        with tempfile.TemporaryDirectory(prefix="symkern-") as folder:
            compile_library(source, library := Path(folder, "export.so"), ["-O2"])
            self._library = ctypes.CDLL(str(library))

    def call(
        self,
        task: str,
        inputs: Sequence[Any],
        params: Mapping[str, float],
        seeds: Mapping[int, Any],
        unwanted: Sequence[str] = (),
    ) -> tuple[int, dict[Argument, Array]]:
        """What the function returns, and its results, which start as garbage."""
        (name, workspace_bytes), dtype = self._record["functions"][task], self._record["dtype"]
        arguments = arguments_of(self._interface, TASKS[task], self._record["sizes"])
        arrays: dict[Argument, Array] = {}
        for each in (
            x for x in arguments if x.role is not Role.PARAMETER and x.name not in unwanted
        ):
            given = dict(enumerate(inputs)) if each.role is Role.INPUT else seeds
            if each.is_result or each.position in given:
                arrays[each] = np.full(
                    tuple(map(int, each.shape)), -7777, each.slot.dtype_in(dtype)
                )
            if not each.is_result and each.position in given:
                arrays[each][...] = np.reshape(given[each.position], arrays[each].shape)
        passed: list[Any] = [
            params[x.slot.name]
            if x.role is Role.PARAMETER
            else arrays[x].ctypes.data
            if x in arrays
            else None
            for x in arguments
        ]
        workspace = np.full(workspace_bytes, 255, np.uint8)
        function = typed_function(self._library, name, arguments, dtype, bool(workspace_bytes))
        status = function(*passed, *[workspace.ctypes.data] * bool(workspace_bytes))
        return status, {each: array for each, array in arrays.items() if each.is_result}


def verify_export(blueprint: Blueprint, source: Path, record: Any, seed: int = 0) -> Report:
    tasks, dtype = list(record["functions"]), record["dtype"]
    modes = ["jvp" if each == "jacobian" else each for each in tasks]
    reference = Reference(blueprint, field_of(dtype), modes)
    compiled = Compiled(source, record, reference.interface)
    with np.errstate(all="ignore"):
        points = sampled_points(reference, record["sizes"], np.random.default_rng(seed))
        rows = [
            scored(
                reference,
                mode,
                dtype,
                source.name,
                [(x, _results(compiled, task, x)) for x in points],
            )._replace(mode=task)
            for task, mode in zip(tasks, modes, strict=True)
        ]
    return Report(blueprint.name, tuple(rows), ())


def _results(compiled: Compiled, task: str, point: Point) -> list[Array]:
    """Those of the mode's program, and of the jvp's for a Jacobian. A wrong status spoils them."""
    seeds = point.cotangents if task == "vjp" else point.tangents
    status, results = compiled.call(task, point.inputs, point.params, seeds)
    found = [array for each, array in results.items() if each.role is not Role.BLOCK]
    products: dict[int, Any] = {}
    for each in (x for x in results if x.role is Role.BLOCK):
        term = results[each] @ np.ravel(seeds[each.column])
        products[each.position] = products.get(each.position, 0) + term
    found += products.values()
    is_right = status == any(np.isnan(each).any() for each in found)
    return found if is_right else [each * np.inf for each in found]

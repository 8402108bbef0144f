"""Builds ops into folders named after all that shapes their binaries.

    Definition → Program → (jvp, transpose) → Plan → .pyx → modules and a manifest

A folder appears whole or not at all, and is never changed, so a cache and a package can both
be made of them.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from symkern.codegen import toolchain as tools
from symkern.codegen.binaries import Unit, Workshop
from symkern.codegen.emit.modules import Module
from symkern.codegen.flags import for_target
from symkern.codegen.folders import (
    LOCK_SUFFIX,
    PARTIAL_SUFFIX,
    digest,
    entry_name,
    is_whole,
    writing_to,
)
from symkern.codegen.generator import generate
from symkern.core.interface import BuildOptions, KernelRequest, field_of
from symkern.core.isa import Level
from symkern.core.manifest import MANIFEST_FILE, Binary, Manifest, Recipe
from symkern.core.progress import Progress
from symkern.symbolic.definitions.blueprint import Blueprint


class Levels(NamedTuple):
    """The instruction sets to build for."""

    full: tuple[Level, ...]
    general: tuple[Level, ...] = ()
    """Those that get the general kernels only."""


class Built(NamedTuple):
    name: str
    folder: Path
    reused: bool
    modules: list[Module]


class _Job(NamedTuple):
    recipe: Recipe
    modules: list[Module]
    units: list[Unit]
    folder: Path

    @property
    def partial(self) -> Path:
        return self.folder.with_suffix(PARTIAL_SUFFIX)


def build(
    requests: Sequence[tuple[Blueprint, BuildOptions | KernelRequest]],
    parent: Path,
    levels: Levels,
    progress: Progress | None = None,
    store: Path | None = None,
) -> list[Built]:
    """Make sure that `parent` has a whole folder for each op, compiling only what it lacks.

    Shared routines are kept in the `store`, if there is one, for later builds.
    """
    toolchain = tools.Toolchain.from_environment()
    jobs: list[_Job] = []
    missing: list[_Job] = []
    with ExitStack() as stack:
        for request in requests:
            jobs.append(job := _prepare(*request, parent, levels, toolchain))
            if is_whole(job.folder):
                continue
            if not missing:
                toolchain.check()
                stack.enter_context(writing_to(parent))
                workshop = stack.enter_context(closing(Workshop(toolchain, store)))
            workshop.expect(job.units)
            missing.append(job)
        # The system releases these locks if their holder dies. One order prevents deadlock.
        for folder in sorted({job.folder for job in missing}):
            stack.enter_context(FileLock(folder.with_suffix(LOCK_SUFFIX)))
        if missing := [job for job in missing if not is_whole(job.folder)]:
            _compile(missing, workshop, progress)
    fresh = {job.folder for job in missing}
    return [
        Built(job.recipe.interface.name, job.folder, job.folder not in fresh, job.modules)
        for job in jobs
    ]


def _prepare(
    blueprint: Blueprint,
    wanted: BuildOptions | KernelRequest,
    parent: Path,
    levels: Levels,
    toolchain: tools.Toolchain,
) -> _Job:
    options = wanted.options if isinstance(wanted, KernelRequest) else wanted
    recipe, modules = blueprint.recipe(options), generate(blueprint, wanted)
    variants = [(level, True) for level in levels.full]
    variants += [(level, False) for level in levels.general if level not in levels.full]
    units = [
        Unit(
            module,
            dtype,
            level,
            fixed,
            {x: toolchain.with_own(for_target(dtype, x, level, not fixed)) for x in module.targets},
        )
        for module in modules
        for dtype in options.dtypes
        if field_of(dtype) == module.field
        for level, fixed in variants
    ]
    name = entry_name(
        blueprint.name,
        recipe.to_json(),
        [(module.source, module.kernels) for module in modules],
        [text.source for module in modules for text in module.routines.values()],
        [(unit.file, [*unit.by_target.values()], unit.module.is_light) for unit in units],
        toolchain.identity(),
    )
    return _Job(recipe, modules, units, parent / name)


def _compile(jobs: list[_Job], workshop: Workshop, progress: Progress | None) -> None:
    try:
        for job in jobs:
            shutil.rmtree(job.partial, ignore_errors=True)
            job.partial.mkdir()
        units = [(unit, job.partial) for job in jobs for unit in job.units]
        workshop.make(units, progress)
        for job in jobs:
            _publish(job)
    finally:
        workshop.close()  # Its compilers write into these.
        for job in jobs:
            shutil.rmtree(job.partial, ignore_errors=True)


def _publish(job: _Job) -> None:
    binaries = []
    for unit in job.units:
        data = (job.partial / unit.file).read_bytes()
        binaries.append(
            Binary(
                unit.module.name,
                unit.dtype,
                unit.level.name,
                unit.has_fixed,
                unit.file,
                len(data),
                digest(data),
            )
        )
    for module in job.modules:
        (job.partial / f"{module.name}.pyx").write_text(module.source, encoding="utf-8")
    kernels = tuple(kernel for module in job.modules for kernel in module.kernels)
    manifest = Manifest(job.recipe, kernels, tuple(binaries))
    (job.partial / MANIFEST_FILE).write_text(json.dumps(manifest.to_json()), encoding="utf-8")
    shutil.rmtree(job.folder, ignore_errors=True)  # A damaged one.
    job.partial.rename(job.folder)

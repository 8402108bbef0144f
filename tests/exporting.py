"""Exports a definition, holds its files to the compilers' warnings, and loads them."""

import os
import shutil
import subprocess
from unittest import mock

from symkern._verification import exports
from symkern.codegen.export import files
from symkern.core.interface import field_of
from symkern.symbolic.definitions.definition import blueprint_of

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
COMPILERS = [
    ["gcc", "-std=c99"],
    ["clang", "-std=c99"],
    ["g++", "-xc++", "-std=c++11"],
    ["clang++", "-xc++", "-std=c++20"],
]


def run(*command, **options):
    finished = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, **options
    )
    assert not finished.returncode, (finished.stdout + finished.stderr)[-3000:]
    return finished.stdout


def assert_no_warnings(source, *options):
    for compiler in (each for each in COMPILERS if shutil.which(each[0])):
        run(*compiler, *STRICT, *(options or ["-fsyntax-only"]), source)


class Exported:
    def __init__(self, definition, folder, dtype="float64", level="-Og", limit=65536, **sizes):
        """-Og takes a fraction of the time of -O2."""
        self._blueprint = blueprint = blueprint_of(definition)
        made = files.export(blueprint, sizes, dtype, blueprint.options.modes, stack_limit=limit)
        files.write([made], folder)
        self.path, self.header, self.source = folder / f"{made.stem}.c", made.header, made.source
        self.entry_points, self._record = made.entry_points, files.records_in(folder)[self.path]
        assert_no_warnings(self.path)
        with mock.patch.dict(os.environ, CFLAGS=f"{level} {os.environ.get('CFLAGS', '')}"):
            interface = blueprint.variant(field_of(dtype)).interface
            self._compiled = exports.Compiled(self.path, self._record, interface)

    def verify(self):
        with mock.patch.object(exports, "Compiled", return_value=self._compiled):
            report = exports.verify_export(self._blueprint, self.path, self._record)
        report.raise_on_failure()
        return [row.mode for row in report.rows]

    def __call__(self, *inputs, task="forward", seeds=(), unwanted=(), status=0, **params):
        """Its results. A seed of None is a null pointer."""
        given = {at: seed for at, seed in enumerate(seeds) if seed is not None}
        params = self._blueprint.interface.params | params
        found, results = self._compiled.call(task, inputs, params, given, unwanted)
        assert found == status
        return list(results.values())

"""Generates a project's kernels during its own ``pip install``. In its ``setup.py``::

setup(ext_modules=[Kernels("robot.kernels", "ops.py")], cmdclass={"build_ext": BuildKernels})
"""

from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError

from symkern.codegen import packaging, sources
from symkern.core.errors import SymkernError

__all__ = ["BuildKernels", "Kernels"]


class Kernels(Extension):
    """The package `name`, made from the definitions in `source`: a file or a module name."""

    def __init__(self, name: str, source: str) -> None:
        super().__init__(name, [source] if Path(source).is_file() else [])
        self.source = source


class BuildKernels(build_ext):
    """Builds each ``Kernels``, and any other extension as usual."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self._files: dict[str, str] = {}
        """Where each file belongs in the build folder, and where it was written."""
        everything = self.extensions or []
        self._packages = [each for each in everything if isinstance(each, Kernels)]
        self.extensions = [each for each in everything if not isinstance(each, Kernels)]

    def get_source_files(self) -> list[str]:
        own = [str(file) for package in self._packages for file in package.sources]
        return [*super().get_source_files(), *own]

    def get_outputs(self) -> list[str]:
        return sorted({*super().get_outputs(), *self._files})

    def get_output_mapping(self) -> dict[str, str]:
        return super().get_output_mapping() | (self._files if self.inplace else {})

    def run(self) -> None:
        for package in self._packages:
            regular = folder = Path(self.build_lib, *package.name.split("."))
            if self.inplace:
                build_py: Any = self.get_finalized_command("build_py")
                folder = Path(build_py.get_package_dir(package.name))
            try:
                module = sources.import_source(package.source)
                definitions, deferred = sources.definitions_in(module), sources.deferred_in(module)
                packaging.write_package(definitions, folder.absolute(), _report, deferred)
            except SymkernError as error:
                raise BaseError(str(error)) from error
            for file in packaging.package_files(folder):
                self._files[str(regular / file.relative_to(folder))] = str(file)
        super().run()


def _report(module: str, done: int, total: int) -> None:
    print(f"[{done}/{total}] {module}", flush=True)

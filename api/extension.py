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
        everything = self.extensions or []
        self._packages = [each for each in everything if isinstance(each, Kernels)]
        self.extensions = [each for each in everything if not isinstance(each, Kernels)]

    def get_source_files(self) -> list[str]:
        own = [str(file) for package in self._packages for file in package.sources]
        return [*super().get_source_files(), *own]

    def run(self) -> None:
        for package in self._packages:
            try:
                definitions = sources.definitions_in(sources.import_source(package.source))
                packaging.write_package(definitions, self._folder(package.name), _report)
            except SymkernError as error:
                raise BaseError(str(error)) from error
        super().run()

    def _folder(self, package: str) -> Path:
        if not self.inplace:
            return Path(self.build_lib, *package.split(".")).absolute()
        build_py: Any = self.get_finalized_command("build_py")
        return Path(build_py.get_package_dir(package)).absolute()


def _report(module: str, done: int, total: int) -> None:
    print(f"[{done}/{total}] {module}", flush=True)

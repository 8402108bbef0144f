"""Compiles the driver, and runs the generator for the built-in ops."""

import importlib.util
import sys
import tomllib
from pathlib import Path

import numpy as np
from setuptools import Extension, setup

ROOT = Path(__file__).parent.resolve()
FLAGS = [
    "-O3",
    "-fno-fast-math",
    "-pthread",
]  # The first two undo -Ofast and -ffast-math in CFLAGS.


def import_from_checkout() -> None:
    """Make the folders importable under the names that they will be installed as."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    folders = project["tool"]["setuptools"]["package-dir"]

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: object) -> object:
            if name not in folders:
                return None
            return importlib.util.spec_from_file_location(
                name, ROOT / folders[name] / "__init__.py"
            )

    sys.meta_path.insert(0, Finder)


import_from_checkout()
from symkern.codegen.sources import BUILT_IN_SOURCE  # noqa: E402
from symkern.extension import BuildKernels, Kernels  # noqa: E402


class BuildDriverAndOps(BuildKernels):
    def build_extension(self, extension: Extension) -> None:
        from Cython.Build import cythonize

        (translated,) = cythonize([extension], include_path=["core"], build_dir=self.build_temp)
        extension.sources = translated.sources
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": BuildDriverAndOps},
    ext_modules=[
        Kernels("symkern.generated", BUILT_IN_SOURCE),
        Extension(
            "symkern.runtime._driver",
            ["runtime/_driver.pyx"],
            depends=[
                "core/kernel.h",
                "runtime/scattering.h",
                *map(str, Path("runtime").glob("*.pxi")),
            ],
            include_dirs=["core", "runtime", np.get_include()],
            define_macros=[
                ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
                ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ],
            extra_compile_args=[*FLAGS, "-g0"],
            extra_link_args=FLAGS,
        ),
    ],
)

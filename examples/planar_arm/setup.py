from setuptools import setup

from symkern.extension import BuildKernels, Kernels

setup(
    ext_modules=[Kernels("planar_arm.kernels", "definitions.py")],
    cmdclass={"build_ext": BuildKernels},
)

"""The built-in ops. They take the same road to kernels as a user's definitions."""

from symkern.symbolic.ops.elementwise import maximum, minimum, scale
from symkern.symbolic.ops.linalg import expm
from symkern.symbolic.ops.spd import bimap

__all__ = ["bimap", "expm", "maximum", "minimum", "scale"]

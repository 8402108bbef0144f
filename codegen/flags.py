"""The C compiler's flags: symkern's own, and those from the environment."""

import os
import platform
import re
import shlex
import sys
import sysconfig

from symkern.codegen.steps import Target
from symkern.core.errors import BuildError
from symkern.core.interface import is_single
from symkern.core.isa import Level

Flags = tuple[str, ...]

# Python's own -O3 -g takes four times as long, for no gain. Nothing here changes IEEE results
# but the fusing of a multiplication with an addition.
COMMON = (
    *("-O2", "-g0", "-pipe", "-fPIC", "-fvisibility=hidden", "-w", "-DNDEBUG", "-ftree-vectorize"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"),
    *("-fpeel-loops", "--param=max-completely-peel-times=4"),  # Over a tiny matrix's rows.
    # The linker then takes from a library only what a module calls.
    *("-ffunction-sections", "-fdata-sections"),
)
# For a light module, at two thirds of GCC's time: -O1 with the passes of -O2 that show in a
# kernel's speed, and without its own that do not. The first -f fuses products.
LIGHT = (
    *("-O1", "-fexpensive-optimizations", "-fstrict-aliasing", "-fcaller-saves", "-fgcse"),
    *("-fno-tree-bit-ccp", "-fno-thread-jumps", "-fno-dse", "-fira-region=one"),
    "-fno-peel-loops",
    "--param=vect-epilogues-nomask=0",
)
# For exported C that runs in this process.
FOR_ONE_ITEM = ("-O3", "-g0", "-w", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math")
LINK = (
    ("-bundle", "-undefined", "dynamic_lookup", "-Wl,-dead_strip")
    if sys.platform == "darwin"
    else ("-shared", "-Wl,--gc-sections")
)
# These would lose NaNs and the order of sums. Linked with the first two, a module would also make
# its whole process flush subnormal numbers to zero.
_UNSAFE = re.compile(
    r"-f(fast-math|unsafe-math-optimizations|finite-math-only|associative-math|reciprocal-math"
    r"|no-signed-zeros|no-honor-\w+|approx-func|fp-model=(fast|aggressive))|-mdaz-ftz"
)


def for_target(dtype: str, target: Target, level: Level, is_fallback: bool) -> Flags:
    lanes = level.lanes(dtype) if target.in_lanes else 1
    is_complex = target.field == "complex"
    return (
        *COMMON,
        # For a CPU that it was not built for: a third of the compile time, at 2/3 the speed.
        *["-Og"] * is_fallback,
        # GCC 12 miscompiles a loop of complex products if it vectorises across the pairs.
        *["-fno-tree-vectorize"] * (is_complex and not target.in_lanes),
        *level.flags,
        f"-DSK_SINGLE={int(is_single(dtype))}",
        f"-DSK_COMPLEX={int(is_complex)}",
        f"-DSK_WIDTH={level.lanes(dtype)}",
        f"-DSK_LANES={lanes}",
        f"-DSK_WITH_FIXED_SIZES={int(not is_fallback)}",
    )


def words_of(variable: str, default: str = "") -> Flags:
    try:
        words = shlex.split(os.environ.get(variable) or default)
    except ValueError as error:
        raise BuildError(f"cannot read the environment variable {variable}: {error}") from None
    return tuple("-O3" if x == "-Ofast" else x for x in words if not _UNSAFE.fullmatch(x))


def from_environment() -> Flags:
    """On macOS, they begin with what setuptools promises in a wheel's name."""
    own = (*words_of("CFLAGS"), *words_of("LDFLAGS"))
    if sys.platform != "darwin":
        return own
    variable = "MACOSX_DEPLOYMENT_TARGET"
    oldest = os.environ.get(variable) or sysconfig.get_config_var(variable)
    return ("-arch", platform.machine(), *[f"-mmacosx-version-min={oldest}"] * bool(oldest), *own)


def require_own_architecture() -> None:
    """For a package, whose wheel would be named after ``ARCHFLAGS``."""
    if sys.platform == "darwin" and {*words_of("ARCHFLAGS")} - {"-arch", platform.machine()}:
        raise BuildError(
            f"ARCHFLAGS is {os.environ['ARCHFLAGS']!r}, but symkern builds only for the "
            f"architecture that Python runs on, {platform.machine()}. Build a wheel on each."
        )

"""What a built op has, and what of it this system runs."""

import ctypes
import re
from pathlib import Path
from typing import Any

from symkern.core.manifest import Manifest
from symkern.runtime.op import Op, engine_of

# A binary names each variant that it links to or looks up, also once it is stripped.
_VARIANT = re.compile(rb"_ZGV[b-e]N\d+v+_(erf|[a-z0-9]+?)f?(?=\0)")


def describe_build(op: Op) -> dict[str, Any]:
    kernels = engine_of(op).kernels
    binaries = Manifest.read(kernels.folder).binaries
    in_use = kernels.available[0].info.isa if kernels.is_loadable() else None
    paths = {each.path for each in kernels.kernels if each.info.isa == in_use}
    variants = [found for path in paths for found in _VARIANT.finditer(Path(path).read_bytes())]
    lacking = {found[1].decode() for found in variants if not _system_has(found[0].decode())}
    return {
        "name": op.name,
        "dtypes": list(dict.fromkeys(each.dtype for each in binaries)),
        "full": list(dict.fromkeys(each.isa for each in binaries if each.has_fixed)),
        "general": list(dict.fromkeys(each.isa for each in binaries if not each.has_fixed)),
        "in_use": in_use,
        "vector_functions": sorted({found[1].decode() for found in variants} - lacking),
        "lacking": sorted(lacking),
    }


def _system_has(variant: str) -> bool:
    try:
        return hasattr(ctypes.CDLL("libmvec.so.1"), variant)
    except OSError:
        return False

"""How much of the machine this process may use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
"""Those with a control group's quota and its period, in version 2 and in version 1."""


def core_count() -> int:
    """The least of all limits. Other programs own these variables, so junk in one is ignored."""
    limits = [_granted_cores()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for name in ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT"):
        # OpenMP takes a list, with a count for each level of nesting.
        text = os.environ.get(name, "").partition(",")[0].strip()
        if text.isdecimal() and int(text):
            limits.append(int(text))
    return min(limits)


@cache
def _granted_cores(process: str = "/proc/self") -> int:
    """The machine's cores, or fewer under a quota, which is rounded up."""
    limits = [os.cpu_count() or 1]
    with suppress(OSError):  # Only Linux has control groups.
        for group in _control_groups(process):
            for files in _QUOTA_FILES:
                with suppress(OSError, ValueError):  # No quota is no file, "max" or -1.
                    quota, period = map(int, " ".join(_read(group, x) for x in files).split())
                    if quota > 0:
                        limits.append(math.ceil(quota / period))
    return min(limits)


def _control_groups(process: str) -> Iterator[str]:
    """The folders of the groups that may limit a process's CPU time: its own, and those above."""
    # Version 2 lists no controllers.
    listed = re.findall(r"(?m)^\d+:(.*?):(.*)", _read(process, "cgroup"))
    groups = {each: group for controllers, group in listed for each in controllers.split(",")}
    mounts = re.findall(
        r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - cgroup(2?) ", _read(process, "mountinfo")
    )
    for top, mount, is_version_2 in mounts:
        if group := groups.get("" if is_version_2 else "cpu"):
            # In a container, a mount shows only the groups from `top` down.
            steps = os.path.relpath(group, _unescaped(top)).split("/")
            if ".." not in (*steps, *group.split("/")):
                for depth in range(len(steps) + 1):
                    yield os.path.join(_unescaped(mount), *steps[:depth])


def _read(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), "rb") as file:
        return os.fsdecode(file.read())


def _unescaped(path: str) -> str:
    """The list of mounts has octal codes for spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)

"""The cores and the memory that this process's control groups allow.

psutil reports the whole machine, and loky reads only the root group. A job of SLURM or systemd is
in a group below that, and any group on the way up may hold the limit.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _settings(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that has them. Version 2 names no controller."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with contextlib.suppress(OSError, ValueError):
                        files = (_HIERARCHY / controller / folder / name for name in names)
                        yield [int(word) for file in files for word in file.read_text().split()]


@functools.cache
def core_quota() -> float:
    found = *_settings("", "cpu.max"), *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((quota / period for quota, period in found if quota > 0), default=math.inf)


@functools.cache
def memory_quota() -> float:
    found = *_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")
    return min((limit for (limit,) in found), default=math.inf)

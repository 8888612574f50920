"""How much memory and how many cores this process may use, inside a container too."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from supersuit_next._util.errors import VecEnvMemoryError

_ROOT = Path("/")


def check_fits(size: int) -> None:
    """Raise unless buffers of `size` bytes fit in memory."""
    room = available_memory()
    if size > room:
        raise no_room(size, f"only {room / 2**20:,.0f} MiB are available")


def no_room(size: int, reason: str) -> VecEnvMemoryError:
    """The error for buffers of `size` bytes that cannot be had."""
    return VecEnvMemoryError(
        f"The buffers need {size / 2**20:,.1f} MiB ({size} bytes), but {reason}. Use fewer copies "
        "or smaller observations."
    )


def available_memory() -> float:
    """The bytes that could be allocated now, or infinity where the system does not say."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    limits += [kib * 1024 for kib in _field(_ROOT / "proc/meminfo", "MemAvailable:")]
    for folder in _cgroups("memory"):
        # The page cache gives way, so only anonymous and shared memory count as used.
        names = ("anon", "total_rss", "shmem")
        used = sum(size for name in names for size in _field(folder / "memory.stat", name))
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += [limit - used for limit in _numbers(folder / name)]
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_AS)[0]  # ulimit -v, which some clusters set
        if most != resource.RLIM_INFINITY:
            limits += [most - kib * 1024 for kib in _field(_ROOT / "proc/self/status", "VmSize:")]
    return max(0, min(limits))


def available_cores() -> int:
    """The cores that this process may keep busy, by its affinity and its cgroups' quotas."""
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        old = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for numbers in (_numbers(folder / "cpu.max"), old):
            if len(numbers) == 2:  # a quota and its period; no quota reads "max" or -1
                counts.append(max(1, round(numbers[0] / numbers[1])))
    return min(counts)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in either version's layout."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for each in (own, *own.parents):
                yield _ROOT / "sys/fs/cgroup" / controllers / each


def _field(path: Path, name: str) -> list[int]:
    lines = map(str.split, _read(path).splitlines())
    return [int(words[1]) for words in lines if words[:1] == [name]]


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""

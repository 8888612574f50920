"""How much memory and how many cores this process may use, inside a container too."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from supersuit_next._core.arguments import count
from supersuit_next._core.errors import VecEnvMemoryError

_ROOT = Path("/")
_LEAST_PER_COPY = 2048  # bytes of the library's own objects
_ENOUGH_GROWTH = 32 << 20  # bytes, from which the size of one env is known well enough
_MARGIN = 0.8  # an estimate is cut by this, so that no run which would just fit is refused


def check_fits(size: int, what: str = "The buffers", *, room: float | None = None) -> None:
    """Raise unless `what`, of `size` bytes, fits in the `room`, by default all that is free."""
    room = available_memory() if room is None else room
    if size > min(room, sys.maxsize):
        raise no_room(size, f"only {min(room, sys.maxsize) / 2**20:,.0f} MiB are available", what)


def no_room(size: int, reason: str, what: str = "The buffers") -> VecEnvMemoryError:
    """The error for `size` bytes that cannot be had."""
    return VecEnvMemoryError(
        f"{what} need {Decimal(size) / 2**20:,.1f} MiB ({size} bytes), but {reason}. Use fewer "
        "copies or workers, or smaller observations."
    )


def count_copies(name: str, value: object) -> int:
    """The argument `name` as a number of copies, unless even empty ones would not fit."""
    copies = count(name, value, least=1)
    check_fits(copies * _LEAST_PER_COPY, f"Even with no env in them, {copies:,} copies")
    return copies


def check_room_for_copies(growth: int, copies_built: int, copies_in_shard: int) -> None:
    """Raise if the rest of a shard's copies will not fit, given what its first few have taken."""
    if growth > _ENOUGH_GROWTH:
        each, remaining = int(_MARGIN * growth / copies_built), copies_in_shard - copies_built
        what = f"At no less than {each / 2**20:.3g} MiB each, {remaining:,} more copies"
        check_fits(each * remaining, what)


def resident_memory() -> int:
    """The bytes that this process holds, or 0 where the system does not say."""
    return 1024 * sum(_field(_ROOT / "proc/self/status", "VmRSS:"))


def process_limits() -> tuple[float, float]:
    """The most processes that may run, and the most file descriptors that this one may have."""
    processes = [n for folder in _cgroups("pids") for n in _numbers(folder / "pids.max")]
    return min([_ulimit("NPROC"), *processes]), _ulimit("NOFILE")


def available_memory(*, shared: bool = False) -> float:
    """The bytes that could be allocated now, or infinity where the system does not say.

    With `shared`, that is by several processes, each of which has its own `ulimit -v`.
    """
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
    mapped = [] if shared else _field(_ROOT / "proc/self/status", "VmSize:")
    limits += [_ulimit("AS") - kib * 1024 for kib in mapped]  # some clusters set ulimit -v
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


def _ulimit(name: str) -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    most = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0]
    return math.inf if most == resource.RLIM_INFINITY else most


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

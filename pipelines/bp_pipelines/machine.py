"""The cores and the memory that this process may use. A container or a Slurm job has fewer than its host."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's own, and all that hold it, since any of them may set a limit. Some may not be mounted."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 has one tree, without a name
            own = Path(path).relative_to("/")
            yield from (_CGROUPS / controllers / each for each in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """None at all if a file is missing, or says `max` or -1 for no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def _from_slurm(name: str) -> list[int]:
    """Not every site enforces an allocation. None at all outside a job, or for 0, which is the whole node."""
    return [number] if (number := int(os.environ.get(f"SLURM_{name}", 0))) else []


def cores() -> int:
    """Part of a core does not count, since a worker that is throttled holds up those that wait for it."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        if limit := _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            quota, period = limit
            usable = min(usable, max(1, math.floor(quota / period)))
    return min([usable, *_from_slurm("CPUS_ON_NODE")])


def memory() -> int:
    """In bytes."""
    import psutil  # which a saved model does without

    files = (group / name for group in _cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    for_cpus = [each * cpus for each in _from_slurm("MEM_PER_CPU") for cpus in _from_slurm("CPUS_ON_NODE")]
    allocated = [megabytes << 20 for megabytes in _from_slurm("MEM_PER_NODE") or for_cpus]
    return min([int(psutil.virtual_memory().total), *allocated, *(limit for file in files for limit in _numbers(file))])

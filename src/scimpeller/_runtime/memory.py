"""How much memory this process may still take: the machine's, or less in a container or a batch job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of Linux control groups: its folder, its files for the limit and the use, and its file cache.
_CGROUP_FILES = {
    1: ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
    2: ("", "memory.max", "memory.current", ("inactive_file", "active_file")),
}


class Room(NamedTuple):
    """Free bytes, and the limit that leaves them."""

    free: int
    where: str


def free_memory() -> Room:
    """The room under the tightest limit."""
    machine = Room(psutil.virtual_memory().available, "on this machine")
    free, where = min([machine, *_control_groups(), *_process_limits(), *_slurm()])
    return Room(max(free, 0), where)


def _control_groups() -> Iterator[Room]:
    """Docker, Kubernetes and most job schedulers set a limit on the process's group, or on one above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, limit_file, use_file, cache = _CGROUP_FILES[1 if controllers else 2]
        group = Path(name.lstrip("/"))
        for folder in (_CGROUPS / root / part for part in (group, *group.parents)):
            # A container does not see the groups above it, and a group without a limit says "max".
            with suppress(OSError, ValueError):
                limit, used = (int((folder / file).read_text()) for file in (limit_file, use_file))
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # Files that were read count as used, but give way.
                used -= sum(int(stats.get(kind, 0)) for kind in cache)
                yield Room(limit - used, "under the limit of this container or job")


def _process_limits() -> Iterator[Room]:
    """Those of `ulimit`, on the systems that enforce them."""
    if not hasattr(psutil.Process, "rlimit"):
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_RSS, used.rss)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield Room(limit - taken, "under the limit of this process (ulimit)")


def _slurm() -> Iterator[Room]:
    """Where Slurm has no control groups, it watches a job and ends it above what was requested."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    if megabytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"):
        yield Room(megabytes * 2**20 - psutil.Process().memory_info().rss, "under the limit of this Slurm job")

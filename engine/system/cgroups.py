"""The limits that control groups set on this process. A parent's limit binds its children too.

The server runs this file before NumPy is imported, so it imports nothing of the engine.
"""

import math
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

PROCESS = Path("/proc/self")
# For cgroup v2, then v1.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_NO_LIMIT = 1 << 60  # v1 has no word for it


@cache
def _folders(controller: str, process: Path) -> list[Path]:
    """Of the process's own group and of its parents, as far up as they are mounted."""
    folders = []
    with suppress(OSError):  # not Linux
        groups = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        for mount in (process / "mountinfo").read_text().splitlines():
            fields = mount.split()
            kind, options = fields[-3], fields[-1].split(",")
            if kind != "cgroup2" and not (kind == "cgroup" and controller in options):
                continue
            root, place = (Path(re.sub(r"\\(\d{3})", _unescaped, f)) for f in fields[3:5])
            for _, names, path in groups:
                if (controller if kind == "cgroup" else "") in names.split(","):
                    own = (
                        Path(path).relative_to(root) if Path(path).is_relative_to(root) else Path()
                    )
                    folders += [place / part for part in (own, *own.parents)]
    return folders


def _unescaped(octal: re.Match[str]) -> str:
    return chr(int(octal[1], 8))


def available_cpus() -> int:
    """The cores that we may run on, or the CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota()))


def cpu_quota(process: Path = PROCESS) -> float:
    """In cores; infinite if there is none."""
    least = math.inf
    for folder in _folders("cpu", process):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                least = min(least, quota / period if quota > 0 else math.inf)
    return least


def spare_memory(process: Path = PROCESS) -> float:
    """Bytes that may still be taken; infinite if there is no limit. Cached files make way."""
    least = math.inf
    for folder in _folders("memory", process):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                if (limit := int((folder / limit_file).read_text())) >= _NO_LIMIT:
                    continue
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = sum(int(stats.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
                least = min(least, limit - int((folder / usage_file).read_text()) + cached)
    return least

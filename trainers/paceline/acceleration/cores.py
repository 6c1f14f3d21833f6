"""How many cores this process can really use, and how it shares them. Does not import torch."""

import math
import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def sleep_when_idle() -> None:
    """Call before torch loads. Its threads otherwise spin while they wait, on cores that the game needs."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def available_cores(cgroup: Path = CGROUP) -> int:
    """Physical cores, since two threads on one core share its matrix units, within affinity and a container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1, _quota(cgroup)]
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # macOS has none
        limits.append(len(process.cpu_affinity()))
    return max(1, int(min(limits)))


def _quota(cgroup: Path) -> float:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text("ascii").split())
        except (OSError, ValueError):  # another cgroup version, or "max"
            continue
        if quota > 0:
            return quota / period
    return math.inf

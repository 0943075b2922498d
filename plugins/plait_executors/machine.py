"""The cores, memory and GPUs that this process may use."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

_CGROUP_VERSIONS = (
    ("", "memory.max", "anon"),
    ("memory", "memory.limit_in_bytes", "total_rss"),
)
"""For version 2 and version 1: the controller, the limit's file, and the usage in memory.stat."""


@dataclass(frozen=True)
class Machine:
    """Memory is in bytes. `gpus` are named as in CUDA_VISIBLE_DEVICES."""

    cores: int
    total_memory: int
    free_memory: int
    gpus: tuple[str, ...] = ()

    @classmethod
    def measure(cls) -> "Machine":
        import joblib
        import psutil

        # torch counts physical cores or obeys OMP_NUM_THREADS. joblib obeys affinity and cgroups.
        cores = min(torch.get_num_threads(), joblib.cpu_count())
        memory = psutil.virtual_memory()
        total, free = zip((memory.total, memory.available), *cgroup_memory(), strict=True)
        return cls(cores, min(total), min(free), _gpus())


def _gpus() -> tuple[str, ...]:
    if not torch.cuda.is_available():
        return ("mps",) if torch.backends.mps.is_available() else ()
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(visible.split(",")[:count] if visible else map(str, range(count)))


def cgroup_memory(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[tuple[int, int]]:
    """Return each memory limit of a container or a batch job, and the bytes left under it."""
    lines = membership.read_text().splitlines() if membership.is_file() else []
    groups = {name: Path(path) for _, name, path in (line.split(":", 2) for line in lines)}
    found = []
    for controller, limit, usage in _CGROUP_VERSIONS:
        own = groups.get(controller)
        for group in (own, *own.parents) if own else ():
            folder = root / controller / group.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # it has no limit
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                total = int((folder / limit).read_text())
                found.append((total, total - int(used[usage])))
    return found

"""A check of a job's estimated memory against the machine's or the container's limit."""

from pathlib import Path

import psutil

from jaxpeaq import InputError

_PROCESS_OVERHEAD_BYTES = 1.5e9  # the libraries, the weights and the compiler
_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def require_memory(byte_count: float, job_name: str, advice: str) -> None:
    """Raises an `InputError` if a job cannot fit in memory.

    Args:
        byte_count: the job's estimated memory, without the process's fixed overhead.
        job_name: the subject of the error message.
        advice: the end of the error message, which says how to reduce the memory.
    """
    cgroup_limit = _CGROUP_LIMIT_PATH.read_text().strip() if _CGROUP_LIMIT_PATH.exists() else ""
    limit_bytes = min(psutil.virtual_memory().total, int(cgroup_limit) if cgroup_limit.isdigit() else float("inf"))
    if (required_bytes := byte_count + _PROCESS_OVERHEAD_BYTES) > limit_bytes:
        raise InputError(
            f"{job_name} needs about {required_bytes / 1e9:.0f} GB of memory, "
            f"and there are {limit_bytes / 1e9:.0f}: {advice}"
        )

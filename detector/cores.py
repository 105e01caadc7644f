"""How many cores we may use."""

import os


def usable_cores() -> int:
    """The cores in this process's affinity, which in a container may be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

"""Determines how many threads to compute on, and which threads give way to them."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib

LOW_PRIORITY = 5  # a nice value; such a thread gets a quarter of a core that it has to share


@cache
def cores() -> int:
    """Return how many cores this process may use. The compute libraries ignore a container's CPU quota."""
    return int(joblib.cpu_count())


def low_priority_thread(name: str) -> ThreadPoolExecutor:
    """Return a one-thread executor that yields to the model, which stalls if any thread loses its core."""
    return ThreadPoolExecutor(1, name, _lower_priority)


def _lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere a nice value applies to the whole process
        os.nice(LOW_PRIORITY)

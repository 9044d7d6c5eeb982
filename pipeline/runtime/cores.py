"""Determines how many threads to compute on."""

from functools import cache

import joblib


@cache
def cores() -> int:
    """Return how many cores this process may use. The compute libraries ignore a container's CPU quota."""
    return int(joblib.cpu_count())

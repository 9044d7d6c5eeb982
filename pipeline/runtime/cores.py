"""How many threads to compute on."""

from functools import cache

import joblib


@cache
def cores() -> int:
    """Those that this process may use. Left alone, the libraries would ignore a container's CPU quota."""
    return int(joblib.cpu_count())

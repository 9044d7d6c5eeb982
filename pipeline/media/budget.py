"""Bounds the memory that all decoding in the process uses at once."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from pipeline.runtime.heap import trim_heap

BUDGET_BYTES = 750 * 10**6
HEADROOM_BYTES = 250 * 10**6  # enough for a 12-megapixel photo to be decoded beside a huge one


@dataclass(eq=False)
class _Reservation:
    num_bytes: int
    is_granted: bool = False


class ByteSemaphore:
    """A weighted semaphore with backfilling.

    A reservation may overtake the queue if it leaves room for the oldest one that waits, so nothing starves.
    No reservation counts as more than the capacity less `headroom`. One that needs more therefore runs alone,
    apart from the small ones that fit in the headroom.
    """

    def __init__(self, capacity: int, headroom: int) -> None:
        self._capacity, self._max_bytes = capacity, capacity - headroom
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._reservations: list[_Reservation] = []  # granted and waiting, in order of arrival

    @contextmanager
    def reserve(self, num_bytes: int) -> Iterator[None]:
        reservation = _Reservation(min(num_bytes, self._max_bytes))
        try:
            with self._changed:
                self._reservations.append(reservation)
                self._grant()
                self._changed.wait_for(lambda: reservation.is_granted)
            yield
        finally:
            with self._changed:
                self._reservations.remove(reservation)
                self._grant()

    def _grant(self) -> None:
        free = self._capacity - sum(each.num_bytes for each in self._reservations if each.is_granted)
        spare = None  # what the oldest waiting reservation leaves for later ones
        for index, reservation in enumerate(self._reservations):
            if reservation.is_granted:
                continue
            if reservation.num_bytes <= (free if spare is None else min(free, spare)):
                reservation.is_granted = True
                free -= reservation.num_bytes
                if spare is not None:
                    spare -= reservation.num_bytes
                self._changed.notify_all()
            elif spare is None:
                overtaking = sum(each.num_bytes for each in self._reservations[index:] if each.is_granted)
                spare = self._capacity - reservation.num_bytes - overtaking


_budget = ByteSemaphore(BUDGET_BYTES, HEADROOM_BYTES)
if hasattr(os, "register_at_fork"):  # a forked child lacks the threads that would release their reservations
    os.register_at_fork(after_in_child=_budget.reset)


def reserve(num_bytes: int) -> AbstractContextManager[None]:
    """Hold part of the decoding budget. The block must not reserve again, pause a task, or yield."""
    if num_bytes > HEADROOM_BYTES:
        trim_heap()  # a huge image sets the process's peak, and cannot reuse the heap's free pages
    return _budget.reserve(num_bytes)

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.media.budget import ByteSemaphore


class Holders:
    """Threads that each hold a reservation until they are told to release it."""

    def __init__(self):
        self.semaphore, self._threads = ByteSemaphore(100, headroom=30), {}

    def start(self, name, num_bytes):
        def hold():
            with self.semaphore.reserve(num_bytes):
                release.wait()

        release = threading.Event()
        thread = threading.Thread(target=hold, daemon=True)
        self._threads[name] = thread, release
        thread.start()
        while len(self.semaphore._reservations) < len(self._threads):
            time.sleep(0.001)

    def finish(self, name):
        thread, release = self._threads.pop(name)
        release.set()
        thread.join(10)
        assert not thread.is_alive()

    @property
    def running(self):
        with self.semaphore._changed:
            pairs = zip(self._threads, self.semaphore._reservations, strict=True)
            return [name for name, reservation in pairs if reservation.is_granted]


def test_oversized_work_runs_in_turn_and_small_work_passes_it():
    holders = Holders()
    for name, num_bytes in [("a", 500), ("b", 500), ("c", 500), ("small", 30)]:
        holders.start(name, num_bytes)
    assert holders.running == ["a", "small"]
    for done, running in [("a", ["b", "small"]), ("small", ["b"]), ("b", ["c"]), ("c", [])]:
        holders.finish(done)
        assert holders.running == running


def test_small_work_cannot_starve_large_work():
    holders = Holders()
    for name, num_bytes in [("first", 40), ("large", 70), ("x", 20), ("y", 20)]:
        holders.start(name, num_bytes)
    assert holders.running == ["first", "x"]  # y would fit now, but would then keep the large one out
    for done, running in [("first", ["large", "x"]), ("x", ["large", "y"]), ("large", ["y"]), ("y", [])]:
        holders.finish(done)
        assert holders.running == running


def test_the_capacity_holds_among_many_threads_and_failures():
    semaphore, held, totals = ByteSemaphore(100, headroom=30), [], []

    def work(num_bytes):
        with pytest.raises(ValueError, match="damaged"), semaphore.reserve(num_bytes):
            held.append(num_bytes)
            time.sleep(0.001)
            totals.append(sum(held.copy()))
            held.remove(num_bytes)
            raise ValueError("damaged")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [*range(1, 70)] * 2))
    assert (len(totals), max(totals) <= 100, semaphore._reservations) == (138, True, [])

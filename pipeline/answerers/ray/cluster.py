"""Starting the replicas, and choosing one for a chat.

Each is a Serve application of its own. A file and the question about it must reach the same replica, and
Serve's own affinity is experimental and spills over. Serve still restarts one that dies.
"""

import logging
import os
import secrets
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from unittest.mock import patch
from weakref import WeakValueDictionary

from cachetools import LRUCache

from pipeline.errors import FrametalkError, error_summary
from pipeline.settings import Settings

LOCAL = "local"
MAX_REQUESTS = 1000  # a replica's engine does the queueing
MAX_CHATS = 10_000  # whose replica is remembered
DOWN_SECONDS = 20  # before a replica that did not answer is tried again


class Cluster:
    """It takes requests before `start`, and they wait for it."""

    def __init__(self, address: str, replicas: int, settings: Settings, budget: int) -> None:
        """`settings` are for the model that the replicas keep, and `budget` for others, as in `ModelPool`."""
        self.size = replicas
        self.handles: list[Any] = []
        self.started = threading.Event()
        self._address, self._settings, self._budget = address, settings, budget
        self._names = [f"frametalk-{secrets.token_hex(4)}-{index}" for index in range(replicas)]
        self._lock = threading.Lock()
        self._homes = LRUCache[str, int](MAX_CHATS)  # each chat's replica
        self._busy = Counter[int]()
        self._sending = WeakValueDictionary[tuple[int, str], threading.Semaphore]()
        self._down_until = [0.0] * replicas

    def start(self) -> None:
        """From the main thread: a local Ray's processes end with the thread that began them."""
        try:
            _connect(self._address)
            from ray import serve

            from pipeline.answerers.ray.replica import Replica

            serve.start(proxy_location="Disabled", logging_config={"enable_access_log": False})
            resources = self._resources()
            options = {"ray_actor_options": resources, "max_ongoing_requests": MAX_REQUESTS}
            options |= {"health_check_period_s": 2, "graceful_shutdown_timeout_s": 2}
            replica = serve.deployment(Replica, **options).bind(
                self._settings, resources["num_cpus"], self._budget
            )
            self.handles = serve.run_many([serve.RunTarget(replica, name, None) for name in self._names])
        except FrametalkError:
            raise
        except Exception as error:
            raise FrametalkError(
                f"Cannot start the replicas on Ray at {self._address}: {error_summary(error)}."
            ) from error
        self.started.set()

    def close(self) -> None:
        """A cluster that it joined goes on."""
        with suppress(ImportError):
            import ray
            from ray import serve

            if ray.is_initialized():
                for name in self._names:
                    serve.delete(name)
                ray.shutdown()

    @contextmanager
    def replica_for(self, chat: str) -> Iterator[int]:
        """The one that it had last, if that is up. Or the least busy, and of those the least chosen."""
        self.started.wait()
        with self._lock:
            up = [index for index in range(self.size) if self._down_until[index] < time.monotonic()]
            index = self._homes.pop(chat, None)
            if index not in up:
                chats = Counter(self._homes.values())
                soonest = min(range(self.size), key=self._down_until.__getitem__)
                index = min(up, key=lambda index: (self._busy[index], chats[index]), default=soonest)
            assert index is not None
            self._homes[chat] = index
            self._busy[index] += 1
        try:
            yield index
        finally:
            with self._lock:
                self._busy[index] -= 1

    def sending(self, index: int, sha256: str) -> AbstractContextManager[object]:
        """Held while that file goes to that replica."""
        with self._lock:
            return self._sending.setdefault((index, sha256), threading.Semaphore())

    def mark_down(self, index: int) -> None:
        self._down_until[index] = time.monotonic() + DOWN_SECONDS

    def _resources(self) -> dict[str, Any]:
        """For each replica: as many cores as all can have, and an accelerator where the model takes one."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        free, settings = ray.available_resources(), self._settings
        on_gpu = settings.backend not in ("openvino", "neuron") and settings.device != "cpu"
        kind, each = ("neuron_cores", 2) if settings.backend == "neuron" else ("GPU" if on_gpu else "", 1)
        needs = {kind: each} if any(kind in node for node in nodes) else {}
        for cores in range(int(free.get("CPU", 0)) // self.size, 0, -1):
            wanted = {"CPU": cores, **needs}.items()
            if (
                sum(min(node.get(name, 0) // amount for name, amount in wanted) for node in nodes)
                >= self.size
            ):
                return {"num_cpus": cores, "num_gpus": needs.pop("GPU", 0), "resources": needs}
        raise FrametalkError(f"Ray has too few free {' or '.join(['CPU', *needs])} for {self.size} replicas.")


def _connect(address: str) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps it to loopback
    try:
        import ray
        from ray import serve  # noqa: F401
    except ImportError as error:
        raise FrametalkError("--ray needs Ray Serve; in the checkout, run: pip install '.[ray]'") from error
    handler = signal.getsignal(signal.SIGTERM)
    # A new head's API server asks the clouds' metadata addresses where it runs, even with usage statistics
    # and the dashboard off. Serve does not need that process, and Ray has no option to leave it out.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    signal.signal(signal.SIGTERM, handler)  # Ray put its own
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)

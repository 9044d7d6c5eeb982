"""Starts the replicas, and routes each chat to one of them.

Each replica is a separate Serve application. A file and the question about it must reach the same replica,
and Serve's own session affinity is experimental and spills over to other replicas. Serve still restarts a
replica that dies.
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
MAX_REQUESTS = 1000  # per replica; this is high because the replica's engine does the queueing
MAX_CHATS = 10_000  # how many chats' replicas are remembered
DOWN_SECONDS = 20  # how long an unresponsive replica is avoided


class Cluster:
    """The replicas and their routing state. Requests that arrive before `start` has finished wait for it."""

    def __init__(self, address: str, replicas: int, settings: Settings, budget: int) -> None:
        """`settings` describe the pinned model. `budget` is each replica's memory for other models."""
        self.size = replicas
        self.handles: list[Any] = []
        self.started = threading.Event()
        self._address, self._settings, self._budget = address, settings, budget
        self._names = [f"frametalk-{secrets.token_hex(4)}-{index}" for index in range(replicas)]
        self._lock = threading.Lock()
        self._replica_by_chat = LRUCache[str, int](MAX_CHATS)
        self._active_requests = Counter[int]()
        self._sending = WeakValueDictionary[tuple[int, str], threading.Semaphore]()
        self._down_until = [0.0] * replicas

    def start(self) -> None:
        """Start the replicas.

        Call this on the main thread, because a local Ray's processes exit with the thread that started them.
        """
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
        """Remove the replicas and disconnect. A Ray cluster that was only joined keeps running."""
        with suppress(ImportError):
            import ray
            from ray import serve

            if ray.is_initialized():
                for name in self._names:
                    serve.delete(name)
                ray.shutdown()

    @contextmanager
    def replica_for(self, chat: str) -> Iterator[int]:
        """Yield the index of the chat's previous replica, if that is up.

        Otherwise choose the live replica with the fewest active requests, and then with the fewest chats.
        """
        self.started.wait()
        with self._lock:
            up = [index for index in range(self.size) if self._down_until[index] < time.monotonic()]
            index = self._replica_by_chat.pop(chat, None)
            if index not in up:
                chats = Counter(self._replica_by_chat.values())
                soonest = min(range(self.size), key=self._down_until.__getitem__)
                index = min(
                    up, key=lambda index: (self._active_requests[index], chats[index]), default=soonest
                )
            assert index is not None
            self._replica_by_chat[chat] = index
            self._active_requests[index] += 1
        try:
            yield index
        finally:
            with self._lock:
                self._active_requests[index] -= 1

    def sending(self, index: int, sha256: str) -> AbstractContextManager[object]:
        """Return the lock to hold while this file is sent to this replica."""
        with self._lock:
            return self._sending.setdefault((index, sha256), threading.Semaphore())

    def mark_down(self, index: int) -> None:
        self._down_until[index] = time.monotonic() + DOWN_SECONDS

    def _resources(self) -> dict[str, Any]:
        """Return each replica's resources: an equal share of the cores, and an accelerator if it uses one."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        free, settings = ray.available_resources(), self._settings
        on_gpu = settings.backend not in ("openvino", "neuron") and settings.device != "cpu"
        kind, per_replica = (
            ("neuron_cores", 2) if settings.backend == "neuron" else ("GPU" if on_gpu else "", 1)
        )
        needs = {kind: per_replica} if any(kind in node for node in nodes) else {}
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
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # this binds Ray to loopback on any system
    try:
        import ray
        from ray import serve  # noqa: F401
    except ImportError as error:
        raise FrametalkError("--ray needs Ray Serve; in the checkout, run: pip install '.[ray]'") from error
    handler = signal.getsignal(signal.SIGTERM)
    # A new head node's API server queries the cloud metadata endpoints, even with usage statistics and
    # the dashboard off. Serve does not need that process, and Ray has no option to leave it out.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    signal.signal(signal.SIGTERM, handler)  # `ray.init` replaced the handler with its own
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)

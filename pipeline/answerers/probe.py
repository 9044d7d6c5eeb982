"""Tells a broken model from a request that the model cannot answer."""

import math
import threading
import time

from pipeline.answerers.base import Answerer, AnswerRequest
from pipeline.conversation import Message
from pipeline.failures import log_failure
from pipeline.settings import AnswerSettings

INTERVAL_S = 5  # the least time between two probes
WAIT_S = 2  # a probe that takes longer goes on in the background


class ModelProbe:
    """Asks the model a fixed question after an answer has failed, and again until the model answers it.

    Only that question decides, so no client's requests can make a working model look broken.
    """

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._is_suspect = False
        self._is_working = True
        self._next_probe_at = -math.inf
        self._lock = threading.Lock()

    def record_failure(self) -> None:
        self._is_suspect = True

    def is_working(self) -> bool:
        """Return the latest probe's result, after starting another if one is due."""
        with self._lock:
            if not self._is_suspect or time.monotonic() < self._next_probe_at:
                return self._is_working
            self._is_suspect, self._next_probe_at = False, math.inf
        thread = threading.Thread(target=self._probe, daemon=True)
        thread.start()
        thread.join(WAIT_S)
        return self._is_working

    def _probe(self) -> None:
        # The second token needs a decode step.
        request = AnswerRequest([Message("user", "Hello")], AnswerSettings(max_tokens=2).with_seed())
        try:
            list(self._answerer.answer(request, threading.Event()))
            self._is_working = True
        except Exception as error:
            if self._is_working:
                log_failure("The model failed its health check", error)
            self._is_working, self._is_suspect = False, True
        self._next_probe_at = time.monotonic() + INTERVAL_S

"""The scheduler for continuous batching. It admits requests and chooses which one to prefill next.

A request is admitted with all the KV blocks that it can ever need. It never waits for blocks after that, so
the pool cannot deadlock and no running answer is preempted.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from pipeline.engine.prefix_cache import BlockPool, BlockTable, TokenKey

MAX_OVERTAKEN = 3  # how many times in a row the oldest prefill may be passed over


@dataclass(eq=False)
class SequenceState:
    """A request as the scheduler sees it: a question, or a background prefill that generates nothing."""

    token_keys: list[TokenKey]  # the prompt, then the answer so far
    prompt_length: int
    max_tokens: int  # 0 for a background prefill, which only fills the caches
    table: BlockTable | None = None

    @property
    def is_question(self) -> bool:
        return self.max_tokens > 0

    @property
    def capacity(self) -> int:
        return self.prompt_length + self.max_tokens

    @property
    def computed(self) -> int:
        return self.table.length if self.table else 0

    @property
    def reusable(self) -> list[TokenKey]:
        """The tokens that may come from the prefix cache: all but the last, whose logits are needed."""
        return self.token_keys[: self.prompt_length - 1]


R = TypeVar("R", bound=SequenceState)


class Scheduler(Generic[R]):
    def __init__(self, pool: BlockPool, max_running: int) -> None:
        self.pool = pool
        self.max_running = max_running
        self.requests: list[R] = []  # in order of arrival
        self._overtaken = 0

    def add(self, request: R) -> None:
        if request.capacity > self.pool.capacity:
            raise ValueError(f"{request.capacity} tokens do not fit a pool of {self.pool.capacity}")
        self.requests.append(request)

    def remove(self, request: R) -> None:
        self._suspend(request)
        self.requests.remove(request)

    def waiting(self) -> list[R]:
        """Return the requests to admit next, in order.

        Background prefills run one at a time, and only when there are no questions.
        """
        questions = [request for request in self.requests if request.is_question]
        eligible = questions[: self.max_running] or self.requests[:1]
        return [request for request in eligible if request.table is None]

    def admit(self, request: R) -> bool:
        """Allocate the request's KV blocks, and return whether there were enough.

        After a failure the caller must not admit later arrivals, or this request could starve.
        """
        for other in self.requests:
            if not other.is_question:
                self._suspend(other)  # its computed blocks stay in the prefix cache
        request.table = self.pool.acquire(request.reusable, request.capacity)
        return request.table is not None

    def decoding(self) -> list[R]:
        return [request for request in self.requests if request.computed >= request.prompt_length]

    def next_prefill(self, allows_long_work: bool) -> R | None:
        """Return the request with the fewest prompt tokens left, so a follow-up need not wait for a video.

        The oldest request still gets a share of the steps that allow long work. Otherwise a stream of short
        questions could starve it.
        """
        prefilling = [r for r in self.requests if r.table and r.computed < r.prompt_length]
        shortest = min(prefilling, key=lambda request: request.prompt_length - request.computed, default=None)
        if shortest is None or not allows_long_work:
            return shortest
        if shortest is prefilling[0] or self._overtaken == MAX_OVERTAKEN:
            self._overtaken = 0
            return prefilling[0]
        self._overtaken += 1
        return shortest

    def catch_up(self, request: R) -> None:
        """Skip any prefix of the prompt that another request has computed since this one was admitted."""
        if self.pool.match(request.reusable).length > request.computed:
            self._suspend(request)
            # This can fail if the old blocks were shared and the matching ones are idle copies, which
            # take more of the pool. The request then waits to be admitted again.
            request.table = self.pool.acquire(request.reusable, request.capacity)

    def _suspend(self, request: R) -> None:
        if request.table:
            self.pool.release(request.table)
            request.table = None

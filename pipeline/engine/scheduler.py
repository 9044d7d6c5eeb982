"""Who holds blocks, and whose turn it is.

A request is admitted with every block that it can ever need. It then depends on nobody, so the
pool cannot deadlock and no answer is ever preempted.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from pipeline.engine.prefix_cache import BlockPool, BlockTable, TokenKey

MAX_OVERTAKEN = 3  # turns in a row


@dataclass(eq=False)
class SequenceState:
    token_keys: list[TokenKey]  # the prompt, then the answer so far
    prompt_length: int
    max_tokens: int  # 0 for background work, which only fills the cache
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
        """The last position is always computed afresh: its logits are not cached."""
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
        """Those to admit next, in order. Background work runs one at a time, when no question does."""
        questions = [request for request in self.requests if request.is_question]
        eligible = questions[: self.max_running] or self.requests[:1]
        return [request for request in eligible if request.table is None]

    def admit(self, request: R) -> bool:
        """Give `request` its blocks. If this fails, later arrivals must wait too, or it might starve."""
        for other in self.requests:
            if not other.is_question:
                self._suspend(other)  # what it has computed stays cached
        request.table = self.pool.acquire(request.reusable, request.capacity)
        return request.table is not None

    def decoding(self) -> list[R]:
        return [request for request in self.requests if request.computed >= request.prompt_length]

    def next_prefill(self, is_full_turn: bool) -> R | None:
        """The one nearest to its first token, so that a follow-up never waits behind a whole video.

        But the oldest gets a share of the turns that allow long work, or short questions could starve it.
        """
        prefilling = [r for r in self.requests if r.table and r.computed < r.prompt_length]
        nearest = min(prefilling, key=lambda request: request.prompt_length - request.computed, default=None)
        if nearest is None or not is_full_turn:
            return nearest
        if nearest is prefilling[0] or self._overtaken == MAX_OVERTAKEN:
            self._overtaken = 0
            return prefilling[0]
        self._overtaken += 1
        return nearest

    def catch_up(self, request: R) -> None:
        """Skip whatever another request has computed of this prompt since it was admitted."""
        if self.pool.match(request.reusable).length > request.computed:
            self._suspend(request)
            # May fail where its old blocks were shared and its new ones are idle copies; it then waits.
            request.table = self.pool.acquire(request.reusable, request.capacity)

    def _suspend(self, request: R) -> None:
        if request.table:
            self.pool.release(request.table)
            request.table = None

"""A queue in which visitors take turns, so that one with many requests cannot hold up the others."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Generic, Protocol, TypeVar


class Request(Protocol):
    @property
    def visitor(self) -> str: ...


R = TypeVar("R", bound=Request)


class FairQueue(Generic[R]):
    """Iterates over every visitor's oldest request, then over every visitor's second oldest, and so on.

    A visitor goes to the back when its oldest request is removed, so each request reaches the front in time.
    """

    def __init__(self) -> None:
        self._by_visitor: dict[str, list[R]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_visitor)

    def __iter__(self) -> Iterator[R]:
        rounds = zip_longest(*self._by_visitor.values())
        return iter([request for request in chain.from_iterable(rounds) if request is not None])

    @property
    def num_visitors(self) -> int:
        return len(self._by_visitor)

    def append(self, request: R) -> None:
        self._by_visitor.setdefault(request.visitor, []).append(request)

    def remove(self, request: R) -> None:
        own = self._by_visitor[request.visitor]
        was_oldest = own[0] is request
        own.remove(request)
        if was_oldest:
            del self._by_visitor[request.visitor]
            if own:
                self._by_visitor[request.visitor] = own

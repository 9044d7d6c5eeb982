"""Provides a synchronous `Executor`, for callers that need no I/O thread."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")


class InlineExecutor(Executor):
    """Makes each call at once, on the caller's thread."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future = Future[T]()
        future.set_result(function(*arguments, **keywords))
        return future


INLINE = InlineExecutor()

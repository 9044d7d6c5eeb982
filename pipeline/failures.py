"""Logs failures with their tracebacks and the id of their request, and without anything that users wrote."""

import logging
import os
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pipeline.errors import FrametalkError, StorageError, UpstreamError

# The id of the HTTP request that is being served. A new thread has it only if it runs in a copied context.
REQUEST_ID = ContextVar("request_id", default="")

log = logging.getLogger(__name__)
# Without a handler, logging would print to standard error, where a command's errors must be one line.
log.addHandler(logging.NullHandler())


def is_failure(error: BaseException) -> bool:
    """Return whether the error is the fault of the program or its machine, rather than of the request."""
    return isinstance(error, StorageError | UpstreamError) or not isinstance(error, FrametalkError)


def log_failure(what: str, error: BaseException) -> None:
    """Log an error's traceback, once per request. `what` is a fixed phrase, such as "An answer failed".

    Exception messages are left out, because they can quote a question or a file's name.
    """
    request_id = REQUEST_ID.get()
    if vars(error).get("_logged_for") != request_id:
        vars(error)["_logged_for"] = request_id
        heading = f"{what} (request {request_id})" if request_id else what
        log.error("%s\n%s", heading, "".join(_traceback_lines(error, set())).rstrip())


@contextmanager
def printing_failures() -> Iterator[None]:
    """Print the logged failures to standard error for the duration of the block."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _traceback_lines(error: BaseException, seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for earlier in (cause, *members):
        if earlier is not None and id(earlier) not in seen:
            yield from _traceback_lines(earlier, seen)
            yield "That led to:\n"
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    yield f"{type(error).__name__}{_error_code(error)}\n"


def _error_code(error: BaseException) -> str:
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f": {os.strerror(error.errno)}"
    if isinstance(error, sqlite3.Error) and hasattr(error, "sqlite_errorname"):
        return f": {error.sqlite_errorname}"
    return ""

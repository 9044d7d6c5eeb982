"""The errors whose messages are shown to users."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class FrametalkError(Exception):
    """A problem that the user can act on. The message is one line that names the cause."""


class ContextLengthError(FrametalkError):
    """The prompt does not fit in the model's context window."""


class NotFoundError(FrametalkError):
    """The item does not exist, or it belongs to another owner. The two cases must look the same."""


class StoppedError(FrametalkError):
    def __init__(self) -> None:
        super().__init__("It was stopped.")


class TooLargeError(FrametalkError):
    """The request exceeds one of the server's limits."""


class UpstreamError(FrametalkError):
    """The request was valid, but the model or the machine that runs it failed."""


@contextmanager
def writing(what: str) -> Iterator[None]:
    """Turn an `OSError` into a `FrametalkError` which says that `what` could not be saved, and why."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full" if is_full else (error.strerror or str(error)).lower()
        raise FrametalkError(f"Could not save {what}: {cause}.") from error


def error_summary(error: BaseException) -> str:
    """Return the first line of another library's error, shortened to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".:")[:300] if lines else type(error).__name__

"""The one error that people are meant to read."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class FrametalkError(Exception):
    """A problem that the user can act on. The message is one line that names the cause."""


class ContextLengthError(FrametalkError):
    """More than the model can see at once."""


class NotFoundError(FrametalkError):
    """The thing does not exist, or it belongs to somebody else. The two cases must look the same."""


class StoppedError(FrametalkError):
    def __init__(self) -> None:
        super().__init__("It was stopped.")


class TooLargeError(FrametalkError):
    """A request that is over a limit of the server's."""


class UpstreamError(FrametalkError):
    """The model, or the machine that runs it, failed on a sound question."""


@contextmanager
def writing(what: str) -> Iterator[None]:
    """Turn a failed write into a sentence about `what` was being saved."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full" if full else (error.strerror or str(error)).lower()
        raise FrametalkError(f"Could not save {what}: {cause}.") from error


def error_summary(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".:")[:300] if lines else type(error).__name__

import errno
import subprocess
import sys

import pytest

from pipeline.errors import without_paths
from pipeline.failures import log_failure

SECRET = "my diagnosis"


def test_a_failure_is_logged_once_with_its_causes_and_without_their_messages(caplog):
    def read_upload():
        raise OSError(errno.EIO, SECRET, SECRET)

    try:
        try:
            read_upload()
        except OSError as error:
            error.add_note(SECRET)
            raise ExceptionGroup(SECRET, [KeyError(SECRET)]) from error
    except ExceptionGroup as group:
        log_failure("It failed", group)
        log_failure("It failed again", group)
    (message,) = caplog.messages
    assert SECRET not in caplog.text
    for expected in ("It failed\n", "in read_upload", "OSError: Input/output error", "KeyError"):
        assert expected in message


def test_only_a_server_prints_failures():
    code = """from pipeline.failures import *
log_failure("In a command", KeyError())
with printing_failures(): log_failure("In a server", KeyError())"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert ("In a command" in printed, "In a server" in printed) == (False, True)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No such file: '/Users/me/Application Support/uploads/ab'", "No such file: 'ab'"),
        (r"Cannot open C:\Users\me\model.xml (locked)", "Cannot open model.xml (locked)"),
        ("Cannot find the model /srv/models/tuned.", "Cannot find the model tuned."),
        ("org/model at http://[::1]:80/v1/x ends in /v1", "org/model at http://[::1]:80/v1/x ends in /v1"),
    ],
)
def test_absolute_paths_lose_their_folders(message, expected):
    assert without_paths(message) == expected

"""Tests what a server answers, logs and reports as its health when its model, disk or database fails."""

import errno
import threading
from contextlib import ExitStack

import httpx
import pytest

from pipeline import Settings
from pipeline.answerers import probe
from pipeline.store import database, uploads
from tests.support.api import encoded, eventually, part, user
from tests.support.disk import fill_disk
from tests.support.files import CAT, COFFEE
from tests.support.internals import services_of
from tests.support.reviews import candidate

SECRET = "my-diagnosis"


@pytest.fixture
def chat(chat_with, parrot, monkeypatch):
    monkeypatch.setattr(probe, "INTERVAL_S", 0)
    monkeypatch.setattr(probe, "WAIT_S", 30)
    return chat_with(parrot)


@pytest.fixture
def connect(serve, chat):
    with ExitStack() as clients:
        yield lambda *candidates, **policy: clients.enter_context(
            httpx.Client(base_url=serve(chat, *candidates, **policy), timeout=30)
        )


def complete(client, text, *parts, **options):
    return client.post("/v1/chat/completions", json={"messages": [user(text, *parts)], **options})


def health(client):
    response = client.get("/health")
    assert (response.status_code == 200) == (response.json()["status"] == "ready")
    return response.json()["status"]


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_a_broken_model_is_logged_and_reported_until_it_recovers(connect, chat, parrot, monkeypatch, caplog):
    client = connect()
    with monkeypatch.context() as broken:
        broken.setattr(parrot.decoder, "step", raising(RuntimeError(f"{SECRET} in {Settings().home}/x")))
        response = complete(client, SECRET)
        request_id, message = response.headers["x-request-id"], response.json()["error"]["message"]
        assert (response.status_code, request_id in message, "home/" in message) == (502, True, False)
        (logged,) = caplog.messages
        assert all(expected in logged for expected in (request_id, "in fail", "RuntimeError"))

        client.get("/")
        action = {"name": "send", "tab": "a", "chat": "a", "text": SECRET}
        request_id = client.post("/page/actions", json=action).headers["x-request-id"]
        eventually(lambda: request_id in caplog.text)
        assert [health(client), health(client)] == ["model failing"] * 2
    assert health(client) == "ready"
    assert SECRET not in caplog.text


def test_requests_that_fail_on_a_working_model_leave_it_healthy(connect, parrot, caplog):
    client = connect()
    assert {complete(client, "crash").status_code for _ in range(20)} == {502}
    streamed = complete(client, "crash", stream=True)
    assert streamed.headers["x-request-id"] in streamed.text
    assert complete(client, "Look", part("AAAA")).status_code == 400
    assert (len(caplog.messages), health(client)) == (21, "ready")
    steps = len(parrot.decoder.steps)
    assert (health(client), len(parrot.decoder.steps)) == ("ready", steps)


def test_an_unexpected_exception_is_a_500_with_an_id_and_no_details(connect, monkeypatch, caplog, capfd):
    client = connect()
    monkeypatch.setattr(uploads.UploadStore, "dated", raising(KeyError(SECRET)))
    response = client.get("/v1/files")
    request_id, printed = response.headers["x-request-id"], capfd.readouterr().err
    assert response.status_code == 500
    assert request_id in response.json()["error"]["message"]
    assert request_id in printed
    assert SECRET not in response.text + printed + caplog.text


def test_a_corrupt_database_is_reported_until_it_is_restored(connect, chat, monkeypatch):
    monkeypatch.setattr(database, "INTEGRITY_CHECK_INTERVAL_S", 0)
    client, path = connect(), services_of(chat).database.path
    client.post("/v1/files", files={"file": CAT.read_bytes()})
    with services_of(chat).database.write() as db:
        assert health(client) == "ready"  # a lock is no fault
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'uploads'").fetchone()
        (size,) = db.execute("PRAGMA page_size").fetchone()
    intact = path.read_bytes()

    path.write_bytes(b"not a database, " * 20)
    assert health(client) == "database failing"
    path.write_bytes(intact[: (page - 1) * size] + b"\xff" * size + intact[page * size :])
    response = client.get("/v1/files")
    assert (response.status_code, str(path.parent) in response.text) == (500, False)
    assert health(client) == "database failing"
    path.write_bytes(intact)
    assert health(client) == "ready"


def test_a_full_disk_is_a_507_without_a_path_and_files_can_be_deleted(connect, chat, monkeypatch):
    client = connect(media_root=CAT.parent)
    file_id = client.post("/v1/files", files={"file": CAT.read_bytes()}).json()["id"]
    fill_disk(monkeypatch, chat.settings.home)
    responses = [
        client.post("/v1/files", files={"file": COFFEE.read_bytes()}),
        complete(client, "Look", part(encoded(COFFEE))),
        client.post("/predict", json={"inputs": [{"text_prompt": "Look", "video_path": CAT.name}]}),
    ]
    monkeypatch.setattr("tempfile.SpooledTemporaryFile.write", raising(OSError(errno.ENOSPC, "No space")))
    responses.append(client.post("/v1/files", files={"file": COFFEE.read_bytes()}))
    for response in responses:
        assert (response.status_code, "the disk is full" in response.text) == (507, True)
        assert str(chat.settings.home) not in response.text
    assert client.delete(f"/v1/files/{file_id}").json()["deleted"]
    assert health(client) == "ready"


def test_a_candidate_that_cannot_load_is_reported_without_its_path(connect, scripted_loader, tmp_path):
    client = connect(candidate("a", model=f"absent {tmp_path}/tuned"), candidate("b"))
    client.get("/review/")
    upload = client.post("/page/uploads?name=cat.jpg", content=CAT.read_bytes()).json()["id"]
    body = {"question": "Look", "candidates": ["a", "b"], "upload": upload}
    path = f"/review/turns/{client.post('/review/turns', json=body).json()}"
    eventually(lambda: not client.get(path).json()["stage"])
    assert "Cannot find the model absent tuned." in client.get(path).text


def test_the_servers_own_thread_sweeps_and_an_upload_does_not(connect, chat, monkeypatch):
    abandoned = chat.history().attach(CAT)
    monkeypatch.setattr(uploads, "ABANDONED_AFTER_S", -1)
    monkeypatch.setattr(uploads, "SWEEP_INTERVAL_S", 0)
    client, store = connect(), services_of(chat).uploads
    eventually(lambda: not store.path(abandoned.sha256).exists())
    threads = []
    monkeypatch.setattr(
        store, "discard_unsent", lambda *arguments: threads.append(threading.current_thread())
    )
    assert client.post("/v1/files", files={"file": CAT.read_bytes()}).is_success
    assert threads == []


def test_signing_out_ends_that_session_on_the_server_and_no_other(connect):
    client = connect(auth=("me:password",))
    sessions = []
    for _ in range(2):
        sessions.append(
            client.post("/login", data={"name": "me", "password": "password"}).cookies["frametalk-session"]
        )
        client.cookies.clear()

    def send(server, method, path, session):
        return server.request(method, path, headers={"Cookie": f"frametalk-session={session}"}).status_code

    send(client, "POST", "/logout", sessions[0])
    for server in (client, connect(auth=("me:password",))):
        statuses = [send(server, "GET", "/v1/files", each) for each in (*sessions, sessions[0] + "=")]
        assert statuses == [401, 200, 401]

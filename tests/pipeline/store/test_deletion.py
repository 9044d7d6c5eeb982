"""Tests that nothing of a deleted file or chat is written to the cache afterwards."""

import time
from pathlib import Path

import pytest

from pipeline import Settings, Showing
from pipeline.owner import LOCAL_OWNER
from pipeline.services import Services
from pipeline.store.caches import open_caches
from tests.support.events import answer, wait_until
from tests.support.files import CAT
from tests.support.internals import services_of


def attach(services):
    return services.uploads.add(LOCAL_OWNER, "cat.jpg", [CAT.read_bytes()])


def is_cached(cache, upload, suffix=".bin"):
    cache.put(upload.sha256, "key", suffix, b"data")
    return cache.get(upload.sha256, "key", suffix) is not None


@pytest.fixture
def services():
    return Services(Settings())


def test_late_writes_are_dropped_until_the_file_is_attached_again(services):
    upload, (_, replica_cache) = attach(services), open_caches(Settings())
    with services.media_cache.creating(upload.sha256, "slow", ".bin") as path:
        services.uploads.discard(LOCAL_OWNER, [upload])
        path.write_bytes(b"under way")
    with services.media_cache.creating(upload.sha256, "late", ".bin") as path:
        path.write_bytes(b"begun afterwards")
    assert not is_cached(services.media_cache, upload)
    assert not is_cached(replica_cache, upload)
    assert list(services.media_cache.root.iterdir()) == []
    assert is_cached(replica_cache, attach(services))


def test_another_home_and_a_kept_cache_go_on_caching(services, tmp_path):
    other = Services(Settings(home=tmp_path / "other"))
    upload = attach(other)
    services.uploads.discard(LOCAL_OWNER, [attach(services)])
    assert (is_cached(services.media_cache, upload), is_cached(other.media_cache, upload)) == (False, True)
    other.uploads.discard(LOCAL_OWNER, [upload], keep_cache=True)
    assert is_cached(other.media_cache, upload, ".late")


def test_only_kv_blocks_are_dropped_for_a_file_that_is_still_used_and_not_for_ever(services, monkeypatch):
    services.uploads.delete_kv_blocks([upload := attach(services)])
    assert [is_cached(services.media_cache, upload, suffix) for suffix in (".kv", ".jpg")] == [False, True]
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert is_cached(services.media_cache, upload, ".kv")


@pytest.mark.parametrize("is_attached_again", [False, True])
def test_a_chat_deleted_during_its_answer_leaves_no_kv_blocks(chat_with, parrot, is_attached_again):
    chat = chat_with(parrot)
    answer(chat, "Look", [CAT], "other", system="Other")
    wait_until(lambda: list(chat.settings.cache.glob("media/*/*.kv")))
    events = chat.ask("Look", [CAT], chat_id="doomed")
    assert isinstance(next(events), Showing)
    chat.history().delete("doomed")
    if is_attached_again:
        attach(services_of(chat))
    assert list(events)[-1].finish == "end"
    assert list(chat.settings.cache.glob("media/*/*.kv")) == []


def test_a_stored_file_is_replaced_only_if_it_is_damaged(services):
    path = services.uploads.path(attach(services).sha256)
    inode = path.stat().st_ino
    attach(services)
    assert path.stat().st_ino == inode
    path.write_bytes(bytes(path.stat().st_size))
    attach(services)
    assert path.read_bytes() == CAT.read_bytes()


def test_a_file_that_is_open_on_windows_is_deleted_by_a_later_sweep(services, monkeypatch):
    upload, unlink = attach(services), Path.unlink
    stored = services.uploads.path(upload.sha256)

    def unlink_unless_open(path, **options):
        if path == stored:
            raise PermissionError
        unlink(path, **options)

    with monkeypatch.context() as windows:
        windows.setattr(Path, "unlink", unlink_unless_open)
        services.uploads.discard(LOCAL_OWNER, [upload])
    assert (services.uploads.owned(LOCAL_OWNER), stored.exists()) == ([], True)
    Services(Settings()).uploads.sweep_if_due()
    assert not stored.exists()

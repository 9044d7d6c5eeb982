"""Tests that a request's work does not grow with what earlier requests have stored."""

import os
import sqlite3
import threading
from collections import Counter
from pathlib import Path

import pytest

from pipeline import Settings
from pipeline.owner import Owner
from pipeline.services import Services
from pipeline.store.inline import InlineMedia
from pipeline.store.media_cache import MediaCache

OWNER = Owner.of("api")


def subtitles(number):
    return [f"1\n00:00:01,000 --> 00:00:02,000\nLine {number:05}\n".encode()]


SIZE = len(subtitles(0)[0])


def send(inline, number):
    with inline.holding(OWNER) as store:
        return store("a.srt", lambda: subtitles(number))


def copy_upload(services, upload, count):
    """Store more rows like this upload's, each with a hash of its own."""
    with services.database.write() as db:
        row = tuple(db.execute("SELECT * FROM uploads WHERE id = ?", (upload.id,)).fetchone())
        rows = [(f"id {n}", row[1], f"{n:064}", *row[3:]) for n in range(count)]
        db.executemany(f"INSERT INTO uploads VALUES ({', '.join('?' * len(row))})", rows)


@pytest.fixture
def work_of(monkeypatch):
    """Return a function that counts the SQLite instructions and the file lookups of a call."""

    def work_of(call):
        work, connect, stat, scandir = Counter(), sqlite3.connect, os.stat, os.scandir

        def counting_connect(*arguments, **options):
            db = connect(*arguments, **options)
            db.set_progress_handler(lambda: work.update(["instructions"]), 1)
            return db

        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting_connect)
            patch.setattr(os, "stat", lambda *a, **k: work.update(["stats"]) or stat(*a, **k))
            patch.setattr(os, "scandir", lambda *a: work.update(["listings"]) or scandir(*a))
            call()
        return work

    return work_of


@pytest.mark.parametrize("is_full", [False, True])
def test_an_inline_request_does_the_same_work_after_2000_others(work_of, tmp_path, is_full):
    def work_after(count):
        services = Services(Settings(home=tmp_path / str(count)))
        inline = InlineMedia(services.uploads, SIZE * (count + 1) if is_full else 10**9)
        copy_upload(services, send(inline, 0), count)
        return work_of(lambda: (send(inline, 1), send(inline, 1), services.uploads.bytes_of(OWNER)))

    few, many = work_after(5), work_after(2000)
    assert many.total() < 1.2 * few.total()


def test_a_quota_counts_a_file_once_and_looks_at_none(work_of):
    services, guest = Services(Settings()), Owner.of("guest 1")
    copy_upload(services, services.uploads.add(guest, "a.srt", subtitles(0)), 100)
    for owner in (guest.api_files, Owner.of("guest 2")):
        services.uploads.add(owner, "a.srt", subtitles(0))
    services.uploads.add(Owner.of("user guest 1"), "a.srt", subtitles(1))
    assert work_of(lambda: services.uploads.bytes_of(guest))["stats"] == 0
    assert services.uploads.bytes_of(guest) == services.uploads.bytes_of_guests() == 101 * SIZE


def test_inline_media_lose_their_least_recently_used_file_that_is_not_in_use():
    uploads = Services(Settings()).uploads
    inline = InlineMedia(uploads, 2 * SIZE)
    with inline.holding(OWNER) as store:
        held = store("a.srt", lambda: subtitles(0))
        sent = [send(inline, number) for number in (1, 2, 1, 3)]
        assert uploads.owned(OWNER.inline_media) == [sent[3], sent[0], held]
    assert uploads.owned(OWNER.inline_media) == [sent[3], sent[0]]


def test_a_write_does_not_wait_while_another_measures_the_cache(tmp_path, monkeypatch):
    cache, glob, stored = MediaCache(tmp_path, 1000), Path.glob, []
    other = threading.Thread(target=cache.put, args=("b", "key", ".bin", b"b"))

    def glob_during_a_write(folder, pattern):
        if folder == tmp_path and not other.ident:
            other.start()
            other.join(5)
            stored.append(cache.get("b", "key", ".bin"))
        return glob(folder, pattern)

    monkeypatch.setattr(Path, "glob", glob_during_a_write)
    cache.put("a", "key", ".bin", b"a")
    assert stored == [b"b"]

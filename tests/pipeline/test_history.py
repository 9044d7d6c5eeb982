import json
import os
import re

import pytest
from markdown_it import MarkdownIt

from pipeline import FrametalkError
from pipeline.store import uploads
from tests.support.events import answer
from tests.support.files import CAT, COFFEE, SCENES


@pytest.fixture
def chat(chat_with, parrot):
    return chat_with(parrot)


def on_disk(chat):
    """Return (the number of stored files, the number of files that have cache entries)."""
    return len(list(chat.settings.home.glob("uploads/*"))), len(list(chat.settings.cache.glob("media/*")))


def test_chats_are_listed_by_last_use_and_can_be_renamed(chat):
    answer(chat, "say\n  one", chat_id="a")
    answer(chat, "", [CAT], chat_id="b")
    answer(chat, "say more", chat_id="a")
    history = chat.history()
    assert [summary.title for summary in history.chats()] == ["say one", "cat.jpg"]
    history.rename("b", " Katze'); DROP TABLE chats; -- ")
    assert history.chats()[1].title == "Katze'); DROP TABLE chats; --"
    with pytest.raises(FrametalkError, match="cannot be empty"):
        history.rename("b", " ")


def test_deleting_takes_only_the_files_and_cache_entries_that_nothing_else_uses(chat):
    answer(chat, "Look", [CAT, COFFEE, SCENES], "doomed")
    answer(chat, "Look", [CAT], "kept")
    draft = chat.history("somebody else").attach(COFFEE)
    chat.history().delete("doomed")
    assert on_disk(chat) == (2, 2)
    chat.history("somebody else").detach([draft])
    chat.history().delete("kept")
    assert (on_disk(chat), chat.history().chats()) == ((0, 0), [])


def test_undo_returns_the_message_with_files_that_can_be_sent_again(chat):
    answer(chat, "Look", [CAT])
    turn = chat.history().undo("chat")
    assert (chat.history().chats(), chat.history().undo("chat")) == ([], None)
    assert answer(chat, turn.question, turn.uploads).answer == turn.answer.answer


def test_another_owner_can_neither_see_nor_change_anything(chat):
    answer(chat, "Look", [CAT])
    (turn,) = chat.history().turns("chat")
    draft = chat.history().attach(COFFEE)
    other = chat.history("other")
    assert (other.chats(), other.turns("chat"), other.undo("chat")) == ([], [], None)
    other.delete("chat")
    other.detach([draft])
    for attempt in (
        lambda: other.rename("chat", "mine"),
        lambda: other.export("chat", "md"),
        lambda: other.file(draft.id),
        lambda: other.picture(draft.id, 0, 320),
    ):
        with pytest.raises(uploads.NotFoundError):
            attempt()
    assert (chat.history().turns("chat"), on_disk(chat)[0]) == ([turn], 2)


def test_an_unsent_file_expires_after_a_day_and_a_sent_file_never_does(chat, monkeypatch):
    answer(chat, "Look", [CAT])
    abandoned = chat.history().attach(COFFEE)
    half_copied = chat.settings.home / "uploads" / "killed.partial"
    half_copied.touch()
    os.utime(half_copied, (0, 0))
    monkeypatch.setattr(uploads, "ABANDONED_AFTER_S", 0)
    monkeypatch.setattr(uploads, "SWEEP_INTERVAL_S", 0)
    chat.history().attach(SCENES)
    assert on_disk(chat)[0] == 2
    with pytest.raises(FrametalkError):
        chat.history().upload(abandoned.id)


def test_the_files_of_an_old_turn_that_is_undone_are_not_taken_for_abandoned(chat, monkeypatch):
    with monkeypatch.context() as long_ago:
        long_ago.setattr("time.time", lambda: 0.0)
        answer(chat, "Look", [CAT])
    turn = chat.history().undo("chat")
    monkeypatch.setattr(uploads, "SWEEP_INTERVAL_S", 0)
    chat.history().attach(COFFEE)
    assert answer(chat, "Look", turn.uploads).answer == turn.answer.answer


def test_a_stream_past_the_size_limit_is_refused_and_leaves_nothing(chat, monkeypatch):
    monkeypatch.setattr("pipeline.store.uploads.MAX_BYTES", 1000)
    with pytest.raises(FrametalkError, match=r"big\.mp4: it is over the limit"):
        chat.history().receive("big.mp4", iter(lambda: b"x" * 100, None))
    assert on_disk(chat) == (0, 0)


def test_the_json_export_has_all_that_the_turn_recorded(chat):
    done = answer(chat, "say 猫", [SCENES], temperature=0.5, seed=7)
    (turn,) = json.loads(chat.history().export("chat", "json"))["turns"]
    assert (turn["answer"]["answer"], turn["answer"]["token_ids"]) == ("猫", list(done.token_ids))
    assert (turn["settings"]["seed"], turn["model"]["name"]) == (7, "tests/parrot")
    assert (len(turn["media"][0]["times"]), len(turn["media"][0]["upload"]["sha256"])) == (6, 64)


def test_text_stays_text_in_the_markdown_export(chat):
    answer(chat, "say ![x](http://127.0.0.1/x) <img src=x> 2*3*4\n## You\nYou\n---", [SCENES])
    html = MarkdownIt().render(chat.history().export("chat", "md"))
    assert html.count("![x](http://127.0.0.1/x) &lt;img src=x&gt; 2*3*4") == 3
    assert html.count("<h2>") == 2
    assert "three-scenes.mp4, frames at 0.5, 1.5" in html


def test_a_default_title_follows_the_first_message_and_a_given_name_stays(chat_with, parrot):
    chat = chat_with(parrot)
    history = chat.history()
    answer(chat, "say secret", [CAT])
    answer(chat, "say open", replacing=history.turns("chat")[0].id)
    assert history.chats()[0].title == "say open"
    assert not re.search("secret|cat.jpg", history.export("chat", "json"))

    for name in (None, "Pets"):
        if name:
            history.rename("chat", name)
        history.undo("chat")
        assert history.chats() == []
        answer(chat, "say again")
        assert history.chats()[0].title == (name or "say again")

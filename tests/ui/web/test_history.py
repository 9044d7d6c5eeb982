"""Tests finding one's way among many chats, and in a long one."""

import httpx
from playwright.sync_api import expect

from pipeline import Done
from pipeline.transfer import browsers
from tests.support.internals import services_of
from ui.web import view


def add_turns(chat, owner, chat_ids):
    store = services_of(chat).chats
    for number, chat_id in enumerate(chat_ids):
        turn_id = store.add_turn(owner, chat_id, f"Question {number}", [], [], chat.model, {})
        store.add_answer(turn_id, Done(f"Ответ {number}. At 0:01.", "end"))


def test_each_chat_has_an_address_and_back_works(tab):
    tab.ask("say one")
    tab.press("New chat", 0)
    expect(tab.answers).to_have_count(0)
    tab.ask("say two")
    tab.page.go_back()
    expect(tab.answers).to_have_text(["one"])
    tab.page.go_forward()
    expect(tab.answers).to_have_text(["two"])
    tab.page.goto(tab.chats.last.evaluate("link => link.href"))
    expect(tab.answers).to_have_text(["one"])


def test_chats_are_listed_in_pages_and_searched_by_their_words(tab, chat, monkeypatch):
    monkeypatch.setattr(view, "CHATS_PER_PAGE", 5)
    tab.ask("say 100% mine")
    add_turns(chat, browsers(services_of(chat).database)[0], [f"{n:016x}" for n in range(12)])
    for count in (5, 10):
        expect(tab.chats).to_have_count(count)
        tab.press("Show more chats")
    expect(tab.chats).to_have_count(13)
    for words, titles in [("ответ 7. question", ["Question 7"]), ("%", ["say 100% mine"]), ("absent", [])]:
        tab.page.get_by_label("Search chats").fill(words)
        expect(tab.chats).to_have_text(titles)


def test_only_the_parts_that_changed_are_sent(url, chat):
    client = httpx.Client(base_url=url)
    client.get("/")
    sent = client.post(
        "/page/actions", json={"name": "send", "tab": "1", "chat": "", "text": "say so"}
    ).json()
    wanted = {"tab": "1", "chat": sent["chat"]}
    while (first := client.post("/page/state", json=wanted).json())["busy"]:
        pass
    add_turns(chat, browsers(services_of(chat).database)[0], [f"{n:016x}" for n in range(60)])
    second = client.post("/page/state", json={**wanted, "hashes": first["hashes"]}).json()
    assert list(second["parts"]) == ["chats"]
    assert second["parts"]["chats"].count('class="title"') == view.CHATS_PER_PAGE

"""Tests the pages on a phone, by keyboard, and with axe-core."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.files import SCENES, write_srt
from tests.support.reviews import candidate


@pytest.fixture
def files(tmp_path):
    return SCENES, write_srt(tmp_path / "three-scenes.srt", *(f"Line {word}." for word in "abcde"))


@pytest.mark.parametrize(("width", "height", "with_keyboard"), [(390, 664, 330), (844, 390, 170)])
def test_the_conversation_comes_first_on_a_phone(url, visit, files, parrot, width, height, with_keyboard):
    parrot.decoder.seconds_a_step = 0
    tab = visit(url, viewport={"width": width, "height": height}, is_mobile=True, has_touch=True)
    tab.attach(*files)
    tab.ask("say " + "Many words. " * 60 + "**End**")
    end, tools = tab.answers.locator("strong"), tab.page.locator("#tools")
    for part in (end, tab.box, tab.page.locator("#player")):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert tab.page.locator("#transcript").bounding_box()["height"] > height / 2
    assert tab.page.evaluate("document.documentElement.scrollWidth") == width

    expect(tools).to_be_hidden()
    tab.press("Player")
    tab.press("Start a range")
    expect(tab.box).to_be_in_viewport(ratio=0.99)
    tab.box.focus()
    tab.page.set_viewport_size({"width": width, "height": with_keyboard})
    for part in (end, tab.box):
        expect(part).to_be_in_viewport(ratio=0.99)
    tab.page.set_viewport_size({"width": width, "height": height})
    expect(tools).to_be_visible()


def test_the_focus_is_kept_and_a_filmstrip_is_one_tab_stop(tab):
    tab.attach(SCENES)
    expect(tab.frames).to_have_count(6)
    tab.ramble()
    for name in ("Stop", "Retry", "Stop"):
        tab.page.locator("#stop" if name == "Stop" else ".saved [data-action=retry]").press("Enter")
        expect(tab.box).to_be_focused()
        expect(tab.answers).to_have_count(1 if name == "Stop" else 0)

    tab.frames.first.press("ArrowRight")
    expect(tab.frames.nth(1)).to_be_focused()
    tab.page.keyboard.press("Tab")
    expect(tab.page.get_by_label("Search this file")).to_be_focused()


def test_scrolling_up_during_an_answer_is_not_undone(url, visit):
    tab = visit(url, viewport={"width": 390, "height": 400})
    tab.ramble()
    tab.page.wait_for_function("transcript.scrollTop > 40")
    tab.page.mouse.move(200, 200)
    tab.page.mouse.wheel(0, -2000)
    height = tab.page.wait_for_function("transcript.scrollTop == 0 && transcript.scrollHeight").json_value()
    tab.page.wait_for_function(f"transcript.scrollHeight > {height} + 40")
    assert tab.page.evaluate("transcript.scrollTop") == 0


def violations(page):
    found = Axe().run(page).response["violations"]
    return [
        (each["id"], node["html"][:150], node["failureSummary"]) for each in found for node in each["nodes"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("size", [{"width": 1280, "height": 800}, {"width": 390, "height": 664}], ids=str)
def test_axe_finds_nothing_on_any_page(serve, chat, scripted_loader, profile, files, scheme, size):
    url = serve(chat, candidate("one"), candidate("two"), auth=["ana:secret"])
    page = (context := profile(url, color_scheme=scheme, viewport=size, reduced_motion="reduce")).new_page()
    page.goto(url)
    found = {"login": violations(page)}
    context.request.post(f"{url}/login", form={"name": "ana", "password": "secret"})

    tab = Tab(context, url)
    found["welcome"] = violations(page := tab.page)
    tab.attach(*files)
    tab.ask("What is at 0:02?")
    tab.more("Good answer")
    if size["width"] < 900:
        tab.press("Player")
    else:
        page.get_by_role("button", name="Settings").click()
    expect(page.locator(".rated")).to_be_visible()
    found["chat"] = violations(page)

    page.goto(f"{url}/review/compare")
    page.locator("#file").set_input_files(SCENES)
    page.locator("#asked").fill("say so")
    tab.press("Send")
    expect(page.locator(".votes button")).to_have_count(4)
    tab.press("Tie")
    expect(page.get_by_role("button", name="Tie", pressed=True)).to_be_visible()
    found["compare"] = violations(page)
    for name, link, shown in [
        ("reviews", "Reviews", ".review"),
        ("judge", "Judge", ".side"),
        ("summary", "Summary", "h2"),
    ]:
        page.get_by_role("link", name=link).first.click()
        expect(page.locator(shown).first).to_be_visible()
        found[name] = violations(page)
    assert not any(found.values()), "\n".join(f"{name}: {each}" for name in found for each in found[name])

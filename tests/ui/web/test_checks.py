import pytest
from playwright.sync_api import expect

from pipeline import Chat
from tests.support.colours import coloured_video


@pytest.fixture
def chat(colours):
    (chat := Chat()).load()
    return chat


@pytest.fixture
def clip(tmp_path):
    return coloured_video(tmp_path / "clip.mp4", ("wall", 3), ("lime", 3), ("wall", 2), ("lime", 2))


def expect_time(tab, seconds):
    tab.page.wait_for_function(f"Math.abs(document.querySelector('#player').currentTime - {seconds}) < 0.3")


def test_a_checked_answer_has_links_and_marks_and_the_model_can_be_asked_instead(tab, clip, colours):
    tab.attach(clip)
    expect(tab.page.locator("#finder-status")).to_have_text("clip.mp4 has no sound track.")
    tab.ask("When is there a lime?")
    tab.reload()
    author, marks = tab.page.locator(".saved .author"), tab.page.locator("#marks button")
    expect(author).to_have_text("Checked")
    expect(tab.page.locator(".saved .moments img")).to_have_count(2)
    expect(marks).to_have_count(2)
    marks.last.click()
    expect_time(tab, 8)
    tab.answers.last.get_by_role("link", name="0:03").click()
    expect_time(tab, 3)

    tab.press("Ask the model instead")
    expect(tab.answers).to_have_text([colours.reply])
    expect(author).to_contain_text("not checked")
    expect(marks).to_have_count(0)


def test_enter_in_the_search_box_checks_the_frames_and_markup_stays_text(tab, clip):
    tab.attach(clip)
    box = tab.page.get_by_label("Search this file")
    for number, (phrase, marks) in enumerate([("<b>ripe</b> lime", 2), ("lemon", 0)], 1):
        box.fill(phrase)
        box.press("Enter")
        expect(tab.answers).to_have_count(number)
        expect(tab.answers.last).to_contain_text(phrase)
        expect(tab.page.locator("#marks button")).to_have_count(marks)


def test_all_search_results_can_be_paged_through(tab, clip):
    cues = (f"1\n00:00:0{n // 5},{n % 5 * 200:03} --> 00:00:09,900\nTide number {n}\n\n" for n in range(45))
    clip.with_suffix(".srt").write_text("".join(cues))
    tab.attach(clip, clip.with_suffix(".srt"))
    tab.page.get_by_label("Search this file").fill("tide")
    tab.page.get_by_role("button", name="Show more (15 left)").click(timeout=90_000)
    expect(tab.page.locator("#lines .more")).to_have_count(0)
    expect(tab.page.locator("#lines time")).to_have_count(45)


def test_a_link_goes_to_where_the_thing_has_appeared(tab, tmp_path):
    tab.attach(coloured_video(tmp_path / "clip.mp4", ("wall", 3.25), ("lime", 3), ("wall", 2)))
    tab.ask("When is there a lime?")
    link = tab.answers.get_by_role("link", name="0:03")
    assert 3.25 <= float(link.get_attribute("data-time")) < 3.5

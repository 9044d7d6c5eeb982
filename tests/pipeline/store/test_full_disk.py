import pytest

from pipeline import FrametalkError, Showing
from pipeline.owner import LOCAL_OWNER
from pipeline.review.live import LiveComparisons
from pipeline.review.records import Case
from pipeline.review.service import ReviewService
from tests.support.disk import fill_disk
from tests.support.events import answer, wait_until
from tests.support.files import CAT, COFFEE
from tests.support.internals import services_of
from tests.support.reviews import candidate, reviews_of


@pytest.fixture
def chat(chat_with, parrot):
    return chat_with(parrot)


def test_a_chat_a_file_and_a_large_review_can_be_deleted(chat, monkeypatch):
    answer(chat, "Look", [CAT])
    history, reviews = chat.history(), reviews_of(services_of(chat))
    unsent = history.attach(COFFEE)
    review = reviews.open(LOCAL_OWNER, "run", "Large")
    review.add_case("a", Case((), "word " * 10**6), [])
    review.add_case(
        "b", Case(("coffee",), "What?"), [services_of(chat).uploads.share(unsent, review.file_owner)]
    )

    fill_disk(monkeypatch, chat.settings.home)
    with pytest.raises(FrametalkError, match="the disk is full"):
        history.rename("chat", "Pets")
    reviews.delete(review)
    history.delete("chat")
    history.detach([unsent])
    assert (history.chats(), reviews.owned(LOCAL_OWNER)) == ([], [])
    assert list(chat.settings.home.glob("uploads/*")) == []


def test_the_answer_under_way_is_saved_and_the_next_question_is_refused(chat, monkeypatch):
    events = chat.ask("say kept", chat_id="chat")
    assert isinstance(next(events), Showing)
    fill_disk(monkeypatch, chat.settings.home)
    list(events)
    with pytest.raises(FrametalkError, match="the disk is full"):
        answer(chat, "say more")
    assert [turn.answer.answer for turn in chat.history().turns("chat")] == ["kept"]


def test_a_comparison_shows_an_answer_that_it_could_not_save_and_says_so(chat, scripted_loader, monkeypatch):
    services = services_of(chat)
    live = LiveComparisons(ReviewService(services, [candidate("a"), candidate("b")]), services.uploads)

    def full(*arguments):
        raise FrametalkError("The disk is full.")

    monkeypatch.setattr("pipeline.review.review.Review.add_result", full)
    turn_id = live.start(LOCAL_OWNER, ["a", "b"], False, chat.history().attach(CAT).id, "say seen")
    wait_until(lambda: not live.stage(LOCAL_OWNER))
    (view,) = live.turns(LOCAL_OWNER, turn_id)
    assert [(side.text, side.result.error) for side in view.sides] == [("seen", "The disk is full.")] * 2

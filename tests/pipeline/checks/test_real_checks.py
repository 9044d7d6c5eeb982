"""Checks on real weights. The thresholds were chosen with a larger model than this one."""

from tests.support.events import answer
from tests.support.files import SCENES


def test_another_checkpoint_finds_what_is_there_and_not_what_is_not(chat_with, real_model):
    chat = chat_with(real_model)
    cat, horse = (chat.find(phrase, [SCENES])[0] for phrase in ("a cat", "a horse"))
    assert [(round(span.start), round(span.end), span.sure) for span in cat.spans] == [(4, 6, True)]
    assert [span for span in horse.spans if span.sure] == []
    assert "cat" in answer(chat, "What is shown last?", [SCENES]).answer

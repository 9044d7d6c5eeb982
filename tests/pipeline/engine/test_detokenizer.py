import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.engine.detokenizer import FallbackDetokenizer, IncrementalDetokenizer, StopStringBuffer
from tests.support.jobs import LETTERS


def stream(tokenizer, tokens, stops=(), detokenizer=IncrementalDetokenizer):
    text = StopStringBuffer(detokenizer(tokenizer), stops)
    pieces = []
    for token in tokens:
        pieces.append(text.push(token))
        if text.stopped:
            break
    return [*pieces, text.flush()]


@given(st.text("abc", max_size=20), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_the_answer_ends_before_the_first_stop_string_to_be_completed(text, stops):
    expected = text
    for end in range(len(text) + 1):
        if found := [text.index(stop) for stop in stops if stop in text[:end]]:
            expected = text[: min(found)]
            break
    assert "".join(stream(LETTERS, [LETTERS.token_to_id(letter) for letter in text], stops)) == expected


@pytest.mark.parametrize(("stop", "expected"), [("ck bro", "The qui"), ("brown cat", "The quick brown fox")])
def test_a_stop_string_may_start_and_end_inside_tokens(family, stop, expected):
    tokens = family.tokenizer.encode(" The quick brown fox")
    assert "".join(stream(family.tokenizer.backend, tokens, [stop])) == expected


def test_text_is_held_only_while_it_could_be_a_stop_string():
    assert stream(LETTERS, [2, 0, 1, 3], ["abc"]) == ["c", "", "", "abd", ""]


@pytest.mark.parametrize(
    "detokenizer", [IncrementalDetokenizer, lambda tokenizer: FallbackDetokenizer(tokenizer.decode)]
)
def test_no_piece_has_half_a_character_wherever_the_answer_is_cut(family, detokenizer):
    text = "naïve 猫が寝ている 🐈‍⬛ ok"
    tokens = family.tokenizer.encode(text)
    assert any("\ufffd" in family.tokenizer.backend.decode([token]) for token in tokens)
    for cut in range(len(tokens) + 1):
        assert text.startswith(
            shown := "".join(stream(family.tokenizer.backend, tokens[:cut], detokenizer=detokenizer))
        )
    assert shown == text

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.review.grading import is_correct, normalize_answer
from pipeline.review.rates import Rate
from pipeline.review.records import Case

OPTIONS = ("A bird", "A beetle", "Green", "Dark green")


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        *[
            (answer, "B")
            for answer in ("B", "b.", "(B)", "**B**", "B. A beetle", "Answer: B", "The answer is B, I think")
        ],
        ("A beetle", "B"),
        ("Answer: A beetle.", "B"),
        ("A", "A"),
        ("It is dark green.", "D"),
        ("A bird or a beetle", None),
        ("A snail", None),
        ("E", None),
        ("", None),
    ],
)
def test_the_option_that_an_answer_picks(answer, letter):
    cases = [Case((), "Which?", OPTIONS, expected) for expected in "ABCD"]
    assert [case.expected for case in cases if is_correct(case, normalize_answer(case, answer))] == list(
        letter or ""
    )


@pytest.mark.parametrize(
    ("expected", "answer", "correct"),
    [
        ("Cat", "It is a cat.", True),
        ("cat", "A caterpillar", False),
        ("3", "About 3.5", False),
        ("3", "-3", False),
        ("no", "Yes, there is no doubt.", False),
        ("Yes", "I think yes, no question", True),
        (None, "Anything", None),
    ],
)
def test_a_free_answer_must_have_the_right_words(expected, answer, correct):
    case = Case((), "What?", expected=expected)
    assert is_correct(case, normalize_answer(case, answer)) is correct


def test_intervals_are_the_published_ones():
    assert Rate(0, 10).interval == pytest.approx((0, 0.3085), abs=1e-4)
    assert Rate(7, 20).interval == pytest.approx((0.1539, 0.5922), abs=1e-4)


@given(st.integers(0, 60), st.integers(1, 60))
def test_a_rate_is_decided_when_the_sign_test_says_so(wins, losses):
    trials = wins + losses
    chance = 2 * sum(math.comb(trials, k) for k in range(min(wins, losses) + 1)) / 2**trials
    assert Rate(wins, trials).is_decided == (chance < 0.05)

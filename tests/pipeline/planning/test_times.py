import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.conversation import Passage
from pipeline.evidence.keyword_search import matching
from pipeline.planning.times import parse_time_ranges
from pipeline.strings import clock


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What happens at 1:23?", [(83, 83)]),
        ("Compare 0:05 with 01:02:03.", [(5, 5), (3723, 3723)]),
        ("and 83:45.5", [(5025.5, 5025.5)]),
        ("Between 0:40 and 1:10, who speaks?", [(40, 70)]),
        ("from 1:10 to 0:40", [(40, 70)]),
        ("(0:40\N{EN DASH}1:10)", [(40, 70)]),
        ("between 10 and 20 seconds", [(10, 20)]),
        ("from 2 to 3 minutes", [(120, 180)]),
        ("at 83s", [(83, 83)]),
        ("At about 2 minutes 10 seconds", [(130, 130)]),
        ("at 1m23s", [(83, 83)]),
        ("around minute 3", [(180, 180)]),
        ("at the 45-second mark", [(45, 45)]),
        ("in the first 10 seconds and the last minute", [(0, 10), (7140, 7200)]),
        ("Is it 16:9, and was it shot at 3:30 pm?", []),
        ("Look at 3 men, at 5 swans, from 2 to 3 hats, and at 4 m from the wall", []),
        ("Does it last longer than 5 seconds?", []),
    ],
)
def test_times_as_people_type_them(question, expected):
    assert parse_time_ranges(question, 7200) == expected


@given(st.integers(0, 24 * 3600))
def test_a_time_that_the_page_writes_is_read_back(time):
    assert parse_time_ranges(f"At {clock(time)}, what?", 1) == [(time, time)]


@given(st.text("0123456789:.-– hms\"'*()\0猫", max_size=30))  # noqa: RUF001
def test_no_text_breaks_the_search_or_the_times(text):
    assert all(0 <= start <= end for start, end in parse_time_ranges(f"at {text}", 60))
    assert set(dict(matching([Passage(0, 1, text)], text))) <= {0}


@pytest.mark.parametrize(
    ("question", "best"),
    [("What did she say about the budgets?", 1), ("CAFE", 2), ("猫はどこ？", 3), ("Где КОШКА?", 4)],  # noqa: RUF001
)
def test_passages_are_found_by_their_words_in_any_script(question, best):
    texts = ["She said what she saw.", "The budget is small.", "Un café noir.", "猫が寝ている", "Кошка спит."]
    assert list(dict(matching([Passage(0, 1, text) for text in texts], question))) == [best]

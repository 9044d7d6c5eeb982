import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from num2words import num2words

from pipeline.conversation import Passage
from pipeline.evidence.keyword_search import matching
from pipeline.planning.times import named_times
from pipeline.strings import clock, fine_clock


def sure_times(question, duration=7200):
    return [(time.start, time.end) for time in named_times(question, duration) if time.sure]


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
        ("What number is shown at 1 minute and 30 seconds?", [(90, 90)]),
        ("What is shown 90 seconds into the video?", [(90, 90)]),
        ("Twenty-five seconds in, who is there?", [(25, 25)]),
        ("at a minute and a half", [(90, 90)]),
        ("at two and a half minutes", [(150, 150)]),
        ("at 2½ minutes", [(150, 150)]),
        ("at one minute thirty", [(90, 90)]),
        ("at the thirty second mark", [(30, 30)]),
        ("half an hour in", [(1800, 1800)]),
        ("at 1,5 min", [(90, 90)]),
        ("at 1'30\"", [(90, 90)]),
        ("at 1h05", [(3900, 3900)]),
        ("at 2 minutes 3 people arrive", [(120, 120)]),
        ("at 10, 20 and 30 seconds", [(10, 10), (20, 20), (30, 30)]),
        ("at 0:10 and 1:20", [(10, 10), (80, 80)]),
        ("from 1 min 30 to 2 min", [(90, 120)]),
        ("from 1 min 30 to 2", [(90, 120)]),
        ("from 50 to 1 min 10", [(50, 70)]),
        ("from minute 1 to 2", [(60, 120)]),
        ("between 30s and 1m", [(30, 60)]),
        ("between 1 minute and 90 seconds", [(60, 90)]),
        ("between one and two minutes", [(60, 120)]),
        ("from 80s to 90s", [(80, 90)]),
        ("from the start to 0:40", [(0, 40)]),
        ("from 1:59:00 until the end", [(7140, 7200)]),
        ("after 8:00", [(480, 7200)]),
        ("from 8:00 on", [(480, 7200)]),
        ("after 1:00 but before 2:00", [(60, 120)]),
        ("after the first minute", [(60, 7200)]),
        ("in the first minute and a half", [(0, 90)]),
        ("after 16:10", [(970, 7200)]),
        ("at 1800s", [(1800, 1800)]),
        ("Show minutes 1 to 2", [(60, 120)]),
        ("1分から2分まで", [(60, 120)]),
        ("before 0:40", [(0, 40)]),
        ("just before 1:00", [(50, 60)]),
        ("5 seconds after 1:00", [(65, 65)]),
        ("the 5 seconds before 1:00", [(55, 60)]),
        ("10 seconds before the end", [(7190, 7190)]),
        ("Describe the last two minutes", [(7080, 7200)]),
        ("for the first 1:30", [(0, 90)]),
        ("the first half", [(0, 3600)]),
        ("the second half of the video", [(3600, 7200)]),
        ("the last third of it", [(4800, 7200)]),
        ("the first half hour", [(0, 1800)]),
        ("halfway through", [(3600, 3600)]),
        ("in the third minute", [(120, 180)]),
        ("在1:30显示的是什么数字？", [(90, 90)]),  # noqa: RUF001
        ("１分３０秒に何が見えますか", [(90, 90)]),
        ("从1分30秒到2分钟发生了什么", [(90, 120)]),
        ("1:30から2:00まで", [(90, 120)]),
        ("最後の30秒", [(7170, 7200)]),
        ("前10秒", [(0, 10)]),
        ("8:00之后", [(480, 7200)]),
        ("1分半の時点で", [(90, 90)]),
    ],
)
def test_times_as_people_type_them(question, expected):
    assert sure_times(question) == expected


@pytest.mark.parametrize(
    "question",
    [
        "Is it 16:9, and was it shot at 3:30 pm?",
        "Look at 3 men, at 5 swans, from 2 to 3 hats, and at 4 m from the wall",
        "Does it last longer than 5 seconds?",
        "What does he say about John 3:16?",
        "Is this from around the 1960s?",
        "Should I rest the dough for 10-15 minutes?",
        "Is it music of the 80s to 90s?",
        "Is she in her 30s or 40s?",
        "Is the screen 16:10?",
        "Is it a scale of 1:18, from the '60s?",
        "Wait a minute, who is that at one end?",
        "Is the first half of the cake eaten?",
        "Is there a second person?",
        "会议在3点30分开始吗",
    ],
)
def test_other_numbers_are_no_times(question):
    assert named_times(question, 7200) == []


@pytest.mark.parametrize(
    ("question", "start"),
    [
        ("Is the meeting at 3:30?", 210),
        ("What does 2:15 mean?", 135),
        ("Should I flip it after 3 minutes?", 180),
        ("What about 45 seconds?", 45),
        ("Is it mounted at 2m?", 120),
        ("What happens at 1.30?", 90),
        ("Who scored at the last minute?", 7140),
        ("How were sales in the first quarter?", 0),
    ],
)
def test_a_time_that_may_be_something_else_is_doubtful(question, start):
    assert [(time.start, time.sure) for time in named_times(question, 7200)] == [(start, False)]


def written(time):
    """Return a strategy for the ways to write a number of seconds that is below an hour."""
    m, s = divmod(time, 60)
    forms = [clock(time), f"00:{m:02}:{s:02}", f"{time} seconds", f"{time} s", f"{m}m{s:02}s", f"{m}m{s:02}"]
    forms += [f"{m} min {s:02}", f"{m} minutes and {s} seconds", f"{m} mins, {s} secs", f"{m}分{s}秒"]
    forms += [f"{num2words(m)} minutes {num2words(s)} seconds", f"{num2words(m).upper()} MIN {s} SEC"]
    return st.sampled_from(forms + [f"{num2words(time)} seconds"] * (time < 1000))


@settings(max_examples=400)
@given(st.data(), st.lists(st.integers(1, 3599), min_size=2, max_size=2, unique=True).map(sorted))
def test_any_span_is_read_back_from_any_form(data, span):
    start, end = span
    forms = {
        "What is at {0}?": (start, start),
        "{0} into the video, who is it?": (start, start),
        "在{0}显示什么": (start, start),
        "What happens from {0} to {1}?": (start, end),
        "from {0} - {1}": (start, end),
        "从{0}到{1}发生了什么": (start, end),
        "Between {0} and {1}, who speaks?": (start, end),
        "What happens after {0}?": (start, 7200),
        "{0}以降は": (start, 7200),
        "From {0} to the end": (start, 7200),
        "Before {1}, is it dark?": (0, end),
        "Describe the first {1}.": (0, end),
        "Describe the last {1}.": (7200 - end, 7200),
    }
    form = data.draw(st.sampled_from(list(forms)))
    assert sure_times(form.format(data.draw(written(start)), data.draw(written(end)))) == [forms[form]]


@given(st.integers(0, 24 * 36000))
def test_a_time_that_the_page_writes_is_read_back(tenths):
    assert sure_times(f"At {fine_clock(tenths / 10)}, what?") == [(tenths / 10,) * 2]


PIECES = [*"0123456789:.,-– hms\"'*()\0猫分到", " min", " to ", "first ", "half", "between ", " and ", "end"]  # noqa: RUF001


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_breaks_the_search_or_the_times(text):
    assert all(0 <= time.start <= time.end for time in named_times(f"at {text}", 60))
    assert set(dict(matching([Passage(0, 1, text)], text))) <= {0}


@pytest.mark.parametrize(
    ("question", "best"),
    [("What did she say about the budgets?", 1), ("CAFE", 2), ("猫はどこ？", 3), ("Где КОШКА?", 4)],  # noqa: RUF001
)
def test_passages_are_found_by_their_words_in_any_script(question, best):
    texts = ["She said what she saw.", "The budget is small.", "Un café noir.", "猫が寝ている", "Кошка спит."]
    assert list(dict(matching([Passage(0, 1, text) for text in texts], question))) == [best]

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.recognition import WORDINGS, is_recognised
from pipeline.checks import phrases
from pipeline.checks.questions import Question, recognize
from pipeline.checks.vocabulary import FUNCTION_WORDS


@pytest.mark.parametrize("kind", WORDINGS["dev"])
def test_every_tuning_wording_is_recognised(kind):
    assert [wording for wording in WORDINGS["dev"][kind] if not is_recognised(kind, wording)] == []


@pytest.mark.parametrize(
    "text",
    [
        "When was the Colosseum built?",
        "What time does the clock show?",
        "Is there a dog at 0:12?",
        "How many dogs are there?",
        "Are there two dogs in the video?",
        "Is there no dog in the video?",
        "What does the sign say?",
        "Question: Is there a dog?\nChoices:\nA. Yes\nB. No",
        "Wann ist ein Hund zu sehen?",
        "How many times?",
        "Is there life on Mars?",
        "In French, describe this",
        "Is the footage overexposed?",
        "Count the candles on the cake.",
        "Can you rephrase what you just said?",
    ],
)
def test_these_are_left_to_the_model(text):
    assert recognize(text) is None


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("When does someone come in?", "a person"),
        ("When is the elephant on screen?", "an elephant"),
        ("When do we see the cats?", "cats"),
        ("When does the baby sleep?", "a baby sleeping"),
        ("When does the man sit?", "a man sitting"),
        ("When is there a cup of coffee in the video?", "a cup of coffee"),
        ("When does the dog jump?", "a dog jumping"),
        ("I'm cutting a highlight reel, so I need the times where the dog is on screen.", "a dog"),
        ("wen does the dog show up", "a dog"),
        ("WHEN IS THERE A MAN RIDING A HORSE", "a man riding a horse"),
    ],
)
def test_a_phrase_is_worded_for_a_check(text, phrase):
    assert recognize(text) == Question("when", (phrase,))


@pytest.mark.parametrize(
    ("phrase", "plain"),
    [
        ("a red car", "a car"),
        ("a baby sleeping", "a baby"),
        ("a swimming pool", "a pool"),
        ("一只猫", "一只猫"),
    ],
)
def test_modifiers_are_dropped(phrase, plain):
    assert phrases.without_modifiers(phrase) == plain


def test_a_follow_up_is_about_the_thing_that_was_asked_last():
    earlier = ["When is there a dog?", "How many times?"]
    assert recognize("What comes after it?", earlier) == Question("next", ("a dog",))
    assert recognize("How many times?", [*earlier, "Nice colours"]) is None


@given(st.lists(st.sampled_from([*sorted(FUNCTION_WORDS), "dog", "someone", "say", "猫", "?"]), max_size=9))
def test_no_jumble_of_words_raises_or_gives_an_empty_phrase(words):
    question = recognize(" ".join(words), ["When is there a dog?"])
    assert question is None or all(question.phrases)

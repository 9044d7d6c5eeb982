"""Recognises the English questions that checks can answer. In doubt, it leaves a question to the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from pipeline.checks import patterns, phrases
from pipeline.checks.patterns import QuestionKind, first_match, has
from pipeline.checks.phrases import split_words
from pipeline.checks.vocabulary import (
    ACTORS,
    DETERMINERS,
    GROUPS,
    NOT_A_THING,
    PREPOSITIONS,
    SOMEONE,
    SPEAKERS,
    WRITTEN_THINGS,
)

FIND_COMMAND = "/find"
MAX_CHARACTERS = 200
MAX_PHRASE_WORDS = 8

CLAUSE_BREAK = r"[.?!,:;\N{EN DASH}\N{EM DASH}]| - "

Words = list[str]


@dataclass(frozen=True)
class Question:
    kind: QuestionKind
    phrases: tuple[str, ...] = ()  # what to look for, in the order of the question
    # Nothing in its wording ties it to the video, so the model answers it unless the things are found.
    is_tentative: bool = False


def recognize(text: str, earlier: Sequence[str] = ()) -> Question | None:
    """Return what `text` asks, or None if the model should answer it.

    `earlier` holds the chat's previous questions. "How many times?" is about the thing that was asked last.
    """
    if text.split()[:1] == [FIND_COMMAND]:
        return Question("find", (" ".join(text.split()[1:]),))
    if len(text) > MAX_CHARACTERS or "\n" in text:
        return None
    text = re.sub(r"(?i)\b(?:walk|talk|run)(?= (?:me|us) through)", "take", text)
    clauses = [words for words in map(split_words, re.split(CLAUSE_BREAK, text)) if words]
    # A reason for asking may come first ("I missed a bit, when does..."), so it is tried without that too.
    for start in range(len(clauses)):
        if question := _recognize(clauses[start:], earlier if start == 0 else ()):
            has_lost_subject = not question.phrases and has(
                patterns.PRONOUN, " ".join(chain(*clauses[start:]))
            )
            return None if start and has_lost_subject and question.kind != "transcript" else question
        if clauses[start][0] in PREPOSITIONS | {"as", "using"}:  # "In French," is part of what is asked
            break
    return None


def _recognize(clauses: list[Words], earlier: Sequence[str]) -> Question | None:
    sentence = " ".join(word for clause in clauses for word in clause)
    template, things = _template(clauses)
    if (
        has(patterns.TIME_OF_DAY, sentence)
        or has(patterns.NEGATED, sentence)
        or has(patterns.ADVICE, template)
    ):
        return None
    if has(patterns.ABOUT_SPEECH, template) and not has(patterns.NOT_ABOUT_SPEECH, template):
        return _about_speech(sentence, template, things)
    if not things:
        kind = first_match(patterns.WHOLE_VIDEO, template)
        return Question(kind) if kind else _follow_up(template, earlier)
    if len(things) > 2 or not all(map(_can_be_seen, things)):
        return None
    kind = first_match(patterns.TWO_THINGS if len(things) == 2 else patterns.ONE_THING, template)
    return _about_things(kind, template, things) if kind else None


def _about_things(kind: QuestionKind, template: str, things: list[Words]) -> Question | None:
    """Decide from its wording whether a question is about the video, or about the world in general."""
    sought = tuple(phrases.as_sought(thing, has("(?:does|do|did) X", template)) for thing in things)
    # Without an article, a phrase is often a generality: "Is there life on Mars?"
    is_general = not all(map(_has_article, things)) and not has(patterns.ON_SCREEN, template)
    if len(things) == 2:
        return Question(kind, sought, is_tentative=is_general or not has(patterns.VISUAL_CUE, template))
    words = set(things[0])
    if is_general and (words & PREPOSITIONS or not has("there|APPEAR|FIND", template)):
        return None
    # "When does the baby sleep?" has the shape of "When does the shop open?", but is about the video.
    is_action = words & (ACTORS | SOMEONE) and has("(?:when|times?) (?:does|is) X$", template)
    if is_action or has(patterns.VISUAL_CUE, template):
        return Question(kind, sought)
    return Question(kind, sought, is_tentative=True) if kind in ("next", "previous", "which_file") else None


def _template(clauses: list[Words]) -> tuple[str, list[Words]]:
    """Return (the template, the words of each thing in it)."""
    template: Words = []
    things: list[Words] = []
    for words in clauses:
        positions = phrases.noun_phrases(words)
        things += [words[position.start : position.stop] for position in positions]
        groups = [GROUPS.get(word, word) for word in words]
        for position in reversed(positions):
            groups[position.start : position.stop] = ["X"]
        template += groups
    return " ".join(template), things


def _about_speech(sentence: str, template: str, things: list[Words]) -> Question | None:
    words = set(sentence.split())
    if words & WRITTEN_THINGS or has(patterns.ABOUT_THE_CHAT, template):
        return None
    topics = [[word for word in thing if word not in DETERMINERS | SPEAKERS | {"of"}] for thing in things]
    topics = list(filter(None, topics))
    if topics and has(f"{patterns.ASKS_WHEN}|where", template) and not has(patterns.WHAT, template):
        return Question("when_said", (" ".join(topics[0]),)) if len(topics) == 1 else None
    if not (words & SPEAKERS or has(patterns.IMPERSONAL_SPEECH, template)):
        return None
    is_particular = set(chain(*topics)) - {"text", "type"} or has(patterns.PARTICULARS, template)
    return Question("said" if is_particular else "transcript")


def _follow_up(template: str, earlier: Sequence[str]) -> Question | None:
    """Read "How many times?" as being about the one thing that was asked last. A few in a row keep it."""
    if not earlier or len(template.split()) > 8 or has("i|you|should|made", template):
        return None
    previous = recognize(earlier[-1], earlier[-5:-1])
    if not previous or len(previous.phrases) != 1 or previous.kind == "when_said":
        return None
    kind = first_match(patterns.ONE_THING, re.sub(r"\b(?:it|that|them)\b", "X", template, count=1))
    return Question(kind, previous.phrases) if kind and kind != "exists" else None


def _can_be_seen(thing: Words) -> bool:
    has_number = any(character.isdigit() for word in thing for character in word)
    is_verb = not _has_article(thing) and ("the" in thing or thing[0].endswith(("ing", "ed")))
    return len(thing) <= MAX_PHRASE_WORDS and not (has_number or is_verb or NOT_A_THING.intersection(thing))


def _has_article(thing: Words) -> bool:
    return thing[0] in DETERMINERS | SOMEONE

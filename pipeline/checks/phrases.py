"""Finds the noun phrases in an English question, and words them for a check of one frame.

There is no parser. The words with which people ask about a video are a small, closed set, so whatever is not
in that set is taken to be the thing that they ask about.
"""

import re
from collections.abc import Sequence

from pipeline.checks.vocabulary import (
    ACTORS,
    ALSO_ACTIONS,
    ALSO_MODIFIERS,
    ALSO_NOUNS,
    COLORS,
    DETERMINERS,
    FUNCTION_WORDS,
    PREPOSITIONS,
    SOMEONE,
    SPELLINGS,
)


def split_words(text: str) -> list[str]:
    words = re.findall(r"[^\W_]+(?:-[^\W_]+)*", text.casefold())
    return " ".join(SPELLINGS.get(word, word) for word in words).split()


def noun_phrases(words: Sequence[str]) -> list[range]:
    """Return the position of each noun phrase, with its determiner and the phrases attached to it."""
    phrases: list[range] = []
    for index, word in enumerate(words):
        follows_determiner = index > 0 and words[index - 1] in DETERMINERS
        is_modifier = word in ALSO_MODIFIERS and not FUNCTION_WORDS.issuperset(words[index + 1 : index + 2])
        is_action = word in ALSO_ACTIONS and index > 0 and words[index - 1] in ACTORS | SOMEONE
        is_content = is_action or (follows_determiner and (word in ALSO_NOUNS or is_modifier))
        if word in FUNCTION_WORDS and not is_content:
            continue
        between = words[phrases[-1].stop : index] if phrases else None
        if between is not None and _joins(between):
            phrases[-1] = range(phrases[-1].start, index + 1)
        else:
            phrases.append(range(index - follows_determiner, index + 1))
    return phrases


def as_sought(words: Sequence[str], has_bare_verb: bool = False) -> str:
    """Word a noun phrase so that it can follow "Is there". "The dog" would tell the model that there is one.

    With `has_bare_verb`, the phrase came after "does", and "the baby sleep" becomes "a baby sleeping".
    """
    words = ["a", "person", *words[1:]] if words[0] in SOMEONE else list(words)
    actor = next((index for index, word in enumerate(words[:-1]) if word in ACTORS), None)
    if has_bare_verb and actor is not None and words[actor + 1] not in PREPOSITIONS:
        words[actor + 1] = _gerund(words[actor + 1])
    if words[0] in DETERMINERS - {"a", "an"}:
        words = words[1:] if _is_plural(_head_noun(words)) else [_article(words[1]), *words[1:]]
    return " ".join(words)


def without_modifiers(phrase: str) -> str:
    """Return "a car" for "a red car", and "a baby" for "a baby sleeping". Other languages are left alone."""
    words = split_words(phrase)
    if len(words) < 2 or not phrase.isascii():
        return phrase
    noun = "person" if words[0] in SOMEONE else _head_noun(words)
    return noun if _is_plural(noun) else f"{_article(noun)} {noun}"


def color_of(phrase: str) -> str | None:
    """Return the colour of the thing itself: "red" for "a red car", but nothing for "a man in a red car"."""
    words = split_words(phrase.replace("grey", "gray"))
    before_noun = words[: words.index(_head_noun(words))] if len(words) > 1 else []
    colors = COLORS.intersection(before_noun)
    return next(iter(colors)) if len(colors) == 1 else None


def _joins(between: Sequence[str]) -> bool:
    """Return whether these words continue a noun phrase, as in "a cup of tea" or "a man riding a horse"."""
    if between and between[0] == "and":
        return len(between) == 1  # "black and white", but not "the dog and the car"
    rest = between[1:] if between and between[0] in PREPOSITIONS else between
    return not rest or (len(rest) == 1 and rest[0] in ("a", "an", "the", "his", "her", "their"))


def _head_noun(words: Sequence[str]) -> str:
    """Return the last word before the first preposition or participle that follows a noun."""
    first = int(words[0] in DETERMINERS)
    for index in range(first + 1, len(words)):
        if words[index] in PREPOSITIONS | DETERMINERS or words[index].endswith("ing"):
            return words[index - 1]
    return words[-1]


def _is_plural(noun: str) -> bool:
    return noun in ("people", "men", "women", "children") or bool(re.search(r"[^sui]s$", noun))


def _article(word: str) -> str:
    return "an" if word[0] in "aeiou" else "a"


def _gerund(verb: str) -> str:
    if verb.endswith("ing") and len(verb) > 5:
        return verb
    if re.fullmatch(r"[^aeiou]+[aeiou][^aeiouwxy]", verb):
        return f"{verb}{verb[-1]}ing"
    return re.sub(r"(?<=[^e])e$", "", verb) + "ing"

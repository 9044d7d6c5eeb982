"""Finds the noun phrases in an English question, and words them for a check of one frame.

There is no parser. The words with which people ask about a video are a small, closed set, so whatever is not
in that set is taken to be the thing that they ask about.
"""

import re
from collections.abc import Sequence


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = word_set("a an the any some this that these those my his her their our")
SOMEONE = word_set("someone somebody anyone anybody")
PREPOSITIONS = word_set("of on in with at under near behind beside inside into without by and")
VIDEO_WORDS = word_set("""
    video videos vid vids clip clips recording recordings footage film movie file files upload uploads
    uploaded screen onscreen camera frame frames shot shots scene scenes timestamp timestamps timecode
    timecodes
""")
APPEARANCE_WORDS = word_set("""
    appear appears appeared appearing appearance appearances visible view seen see sees saw spot spotted
    sighting sightings show shows shown showed showing feature features featured turn turns turned pop pops
    popped crop crops enter enters entered arrive arrives arrived leave leaves disappear disappears cut cuts
    glimpse displayed pictured sign find locate skip jump seek scrub catch notice noticed contain contains
    include includes present
""")
QUESTION_WORDS = word_set("""
    when where whereabouts what which how if whether is are was were am be been being does do did has have had
    got get gets can could would will should s ll d m t ve re isn doesn didn wasn i me you u we us it its they
    them there here one ones to for from during up out off over through throughout about around as than so
    then but or not no yes please pls plz thanks ok okay hey hi hmm um uh erm well just quick quickly actually
    exactly roughly really question tell know let give check confirm want need like wondering wonder looking
    look trying curious help point points part parts bit bits moment moments time times second seconds minute
    minutes mark section far long many often number count total altogether separate different distinct
    occasions once twice more multiple anywhere somewhere ever all again even also still every each both list
    right correct true few several first earliest initially initial last final latest finally order sooner
    earlier later before after afterwards next following follows follow followed preceding precedes prior
    previous ahead immediately straight directly thing comes come came coming go goes going gone make makes
    made happens happen happened start starts begin begins beginning opening opens end ends ending closing
    very photo photos picture pictures image images
""")
# People and animals, whose actions in the present tense are taken to be those in the video.
ACTORS = word_set("""
    person people man men woman women boy girl child children kid kids baby guy lady player dog cat bird horse
""")
FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | VIDEO_WORDS | APPEARANCE_WORDS | QUESTION_WORDS
COLORS = word_set("black white gray red orange yellow green blue purple pink brown")
# After a determiner and nothing else, these are things: "the sign", "a camera".
ALSO_NOUNS = word_set("camera can leaves")


def split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+(?:-[^\W_]+)*", text.casefold())


def noun_phrases(words: Sequence[str]) -> list[range]:
    """Return the position of each noun phrase, with its determiner and the phrases attached to it."""
    phrases: list[range] = []
    for index, word in enumerate(words):
        follows_determiner = index > 0 and words[index - 1] in DETERMINERS
        if word in FUNCTION_WORDS and not (word in ALSO_NOUNS and follows_determiner):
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

"""Recognises the English questions that checks can answer. In doubt, it leaves a question to the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.checks import phrases
from pipeline.checks.phrases import split_words, word_set

QuestionKind = Literal[
    "find",  # the /find command
    "when",
    "exists",
    "count",
    "first_time",
    "last_time",
    "which_first",
    "is_before",
    "is_after",
    "next",
    "previous",
    "opening",
    "closing",
    "which_file",
    "describe",
    "summary",
    "said",  # something particular about the speech
    "transcript",  # what is said, in general
    "when_said",
]

FIND_COMMAND = "/find"
MAX_CHARACTERS = 200
MAX_PHRASE_WORDS = 8

# A phrase with one of these is about the world in general, or about something that no frame can show.
NOT_A_THING = word_set("""
    usually normally typically generally best better worse cheaper easier why who built invented born founded
    released filmed taken recorded way reason chance problem issue difference alternative risk need plot story
    meaning message purpose idea sound audio music noise speech voice dialogue anything something everything
    nothing else wrong text word words subtitles captions same other another two three four five only
""")
VISUAL_CUES = phrases.VIDEO_WORDS | phrases.APPEARANCE_WORDS
VISUAL_IDIOMS = (
    r"\b(?:is|are|was|were) there\b|\bthere (?:s|is|are)\b|\b(?:comes?|came) (?:in|into|up|on)\b"
    r"|\bin (?:it|this|here|these)\b|\b(?:which|what) (?:point|part|moment|bit|section|seconds?)\b"
    r"|\bhow far in\b|\b(?:part|bit|moment)s? (?:where|with|when)\b"
)
TIME_OF_DAY = (
    r"(?<!at )\bwhat (?:s |is )?(?:the )?time\b.*\b(?:clocks?|watch|timer|shows?|showing|displays?|reads?)\b"
    r"(?! up| us)|\bwhat time (?:is|was) (?:it|shown|displayed)(?: on| in| here|$)"
)
NEGATED = (
    r"\b(?:there (?:is |are |s )?no|is not|not (?:in|on|visible|shown)"
    r"|(?:isn|aren) t(?! (?:it|there|they)$))\b"
)
SPEECH_WORDS = word_set("""
    say says said saying speak speaks spoke spoken speaking talk talks talked talking mention mentions
    mentioned discuss discusses discussed discussing bring brings brought transcribe transcript transcription
    dialogue narration speech audio hear heard conversation refer refers
""")
SPEAKERS = word_set("""
    he she they speaker speakers narrator presenter host voice voiceover man woman guy lady person people
    anyone anybody someone somebody words word
""")
WRITTEN_THINGS = word_set("sign slide screen label title text caption banner poster shirt board note written")
SUMMARY = (
    r"\b(?:summar\w+|sum (?:it|this|that|things)(?: \w+)? up|sum up|recap|rundown|run-down|overview|gist"
    r"|synopsis|tl ?dr|(?:walk|talk|take) me through"
    r"|(?:main|key) (?:points?|takeaways?))\b|\bwhat (?:s|is|was) .*\babout$"
)
DESCRIPTION = r"\b(?:describe|description)\b|\bwhat (?:happens|happened|(?:s|is) (?:happening|going on))\b"
SUMMARY_WORDS = word_set("""
    summary summarise summarize summarisation summarization sum recap rundown run-down overview gist synopsis
    tl dr tldr walk talk take main key takeaway takeaways describe description happening brief briefly short
    whole entire overall sentence sentences words nutshell detail watch haven don cba write provide basically
    lecture
""")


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
    words = split_words(text)
    return _about_speech(words) or _about_whole_video(words) or _about_things(words, earlier)


def _about_speech(words: list[str]) -> Question | None:
    sentence = " ".join(words)
    if not SPEECH_WORDS & set(words) or WRITTEN_THINGS & set(words) or re.search(SUMMARY, sentence):
        return None
    if re.search(r"\b(?:should|would) (?:i|you|we)\b|\b(?:do|can|could) (?:i|you) (?:say|speak)\b", sentence):
        return None
    masked = ["it" if word in SPEECH_WORDS | SPEAKERS else word for word in words]
    topics = [words[p.start : p.stop] for p in phrases.noun_phrases(masked)]
    if topics and _asks_when(sentence) and "what" not in _without_time_idioms(sentence).split():
        topic = [word for word in topics[0] if word not in phrases.DETERMINERS]
        return Question("when_said", (" ".join(topic),)) if len(topics) == 1 else None
    has_speaker = bool(SPEAKERS & set(words)) and bool(
        SPEECH_WORDS & set(words) - {"bring", "brings", "brought"}
    )
    is_impersonal = re.search(
        r"\b(?:said|spoken|discussed|mentioned|transcri\w+|dialogue|narration)\b", sentence
    )
    if not has_speaker and not is_impersonal:
        return None
    is_general = not topics and not re.search(
        r"\b(?:how|when|where|first|last|start|beginning|end)\b", sentence
    )
    return Question("transcript" if is_general else "said")


def _about_whole_video(words: list[str]) -> Question | None:
    sentence = " ".join(words)
    if any(word not in phrases.FUNCTION_WORDS | SUMMARY_WORDS for word in words):
        return None
    if re.search(r"\b(?:after|before|next|then|photo|picture|image|frame)\b", sentence):
        return None
    if re.search(SUMMARY, sentence):
        return Question("summary")
    if re.search(r"^(?!.*\b(?:when|time|times)\b).*\b(?:what|how|describe|shot|scene|frame)\b", sentence):
        if re.search(r"\b(?:first|starts?|begins?|beginning|opening|opens)\b", sentence):
            return Question("opening")
        if re.search(r"\b(?:last|final|ends?|ending|closing)\b", sentence):
            return Question("closing")
    return Question("describe") if re.search(DESCRIPTION, sentence) else None


def _about_things(words: list[str], earlier: Sequence[str]) -> Question | None:
    if re.search(TIME_OF_DAY, " ".join(words)) or re.search(NEGATED, " ".join(words)):
        return None
    positions = phrases.noun_phrases(words)
    things = [words[position.start : position.stop] for position in positions]
    if any(
        len(thing) > MAX_PHRASE_WORDS or NOT_A_THING & set(thing) or _has_number(thing) for thing in things
    ):
        return None
    # The question with an X for each thing, so that the patterns see only how it asks.
    template = list(words)
    for position in reversed(positions):
        template[position.start : position.stop] = ["X"]
    sentence = " ".join(template)
    is_visual = bool(VISUAL_CUES & set(template) or re.search(VISUAL_IDIOMS, sentence))
    has_bare_verb = bool(re.search(r"\b(?:does|do|did) X", sentence))
    sought = tuple(phrases.as_sought(thing, has_bare_verb) for thing in things)

    if len(things) == 2 and (kind := _order_kind(sentence)):
        return Question(kind, sought, is_tentative=not is_visual)
    if not things and len(words) <= 8 and (previous := _previous_phrase(earlier)):
        kind = _one_thing_kind(re.sub(r"\b(?:it|that|them)\b", "X", sentence, count=1))
        is_follow_up = kind and kind != "exists" and not re.search(r"\b(?:i|you|should|made)\b", sentence)
        return Question(kind, (previous,)) if kind and is_follow_up else None
    if len(things) != 1 or not (kind := _one_thing_kind(sentence)):
        return None
    if kind in ("next", "previous"):
        return (
            None if re.search(r"\bshould\b", sentence) else Question(kind, sought, is_tentative=not is_visual)
        )
    is_action = bool((phrases.ACTORS | phrases.SOMEONE) & set(things[0])) and bool(
        re.search(r"\b(?:when|time|times) (?:does|is) X$", sentence)
    )
    return Question(kind, sought) if is_visual or is_action or kind == "which_file" else None


def _order_kind(sentence: str) -> QuestionKind | None:
    if re.search(r"\bwhen\b|\bshould\b|\bwhat (?:happens|happened)\b", sentence):
        return None
    if re.search(r"\border\b|\bbefore or after\b|\bafter or before\b", sentence):
        return "which_first"
    if " or X" in sentence and re.search(r"\b(?:first|earlier|sooner|last|later|second)\b", sentence):
        return "which_first"
    if re.search(r"X .*\b(?:before|earlier|sooner|ahead|prior|precedes)\b.* X", sentence):
        return "is_before"
    if re.search(r"X .*\b(?:after|later|follows?|following)\b.* X", sentence):
        return "is_after"
    return None


def _one_thing_kind(sentence: str) -> QuestionKind | None:
    asks_what = re.search(r"\b(?:what|thing|shot|scene)\b", _without_time_idioms(sentence))
    if re.search(r"\b(?:before|prior|preceding|precedes|previous|ahead)\b", sentence):
        return "previous" if asks_what else None
    if re.search(r"\b(?:after|afterwards|next(?! to)|follows?|following|X is gone)\b", sentence):
        return "next" if asks_what else None
    if re.search(
        r"\b(?:which|what) (?:of )?(?:\w+ ){0,2}?"
        r"(?:videos?|vids?|clips?|files?|recordings?|uploads?|photos?|pictures?|images?)\b",
        sentence,
    ) and not re.search(
        r"\b(?:part|point|bit|moment|time|section|seconds?)\b|^what (?:s|is|does|do|are|can)\b", sentence
    ):
        return "which_file"
    if re.search(
        r"\bwhich (?:one|of)\b.*\b(?:has|have|got|shows?|contains?|features?|includes?) X", sentence
    ):
        return "which_file"
    if re.search(
        r"\btimes\b|\bhow often\b|\b(?:appearances|occasions|sightings)\b|\b(?:once|twice)\b", sentence
    ) and not re.search(r"\b(?:what|which|the) times\b|\bat least once\b", sentence):
        return "count"
    if _asks_when(sentence):
        if re.search(r"\b(?:first|earliest|initial|initially)\b", sentence):
            return "first_time"
        return "last_time" if re.search(r"\b(?:last|final|latest)\b", sentence) else "when"
    if re.search(
        r"\b(?:what|which|how|where|start|beginning|end|first|last|look|like|as|or X|X or (?!not))\b",
        re.sub(r"\b(?:d|would) like\b", "", sentence),
    ):
        return None
    is_yes_or_no = r"\b(?:is|are|was|were|does|do|did|has|have|can|could|if|whether|any|anywhere)\b"
    return "exists" if re.search(is_yes_or_no, sentence) and "appear to" not in sentence else None


def _asks_when(sentence: str) -> bool:
    return bool(
        re.search(
            r"\b(?:when|timestamps?|timecodes?|find|locate|skip|jump|scrub)\b|\bhow (?:far|long) in(?:to)?\b"
            r"|\b(?:what|which) (?:times?|point|parts?|moments?|bit|section|seconds?|minute)\b"
            r"|\b(?:part|bit|moment|point)s? (?:where|with)\b|\b(?:earliest|latest) (?:point|moment|time)\b"
            r"|\b(?:first|last|final) (?:time|appearance|sighting|shot|glimpse)\b"
            r"|\b(?:where|whereabouts)\b.*\b(?:in the (?:video|clip|recording|footage)|appears?"
            r"|shows? up|comes? up)\b",
            sentence,
        )
    )


def _without_time_idioms(sentence: str) -> str:
    return re.sub(r"\bwhat (?:time|times|point|part|moment|second|minute)\b", "when", sentence)


def _has_number(words: Sequence[str]) -> bool:
    return any(character.isdigit() for word in words for character in word)


def _previous_phrase(earlier: Sequence[str]) -> str | None:
    """Return the one thing that the previous question was about. A few follow-ups in a row keep it."""
    previous = recognize(earlier[-1], earlier[-5:-1]) if earlier else None
    return (
        previous.phrases[0]
        if previous and len(previous.phrases) == 1 and previous.kind != "when_said"
        else None
    )

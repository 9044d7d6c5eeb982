"""Finds the times that a question names, and tells the sure ones from the doubtful.

A time is sure when a word such as "at" or "between" ties it to the video. The same digits can also be a
verse, a ratio, a decade, a time of day or a duration. Those are either left out or reported as doubtful.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pipeline.conversation import NamedTime
from pipeline.planning.amounts import AMOUNT, CLOCK, FLAGS, NUMBER, TIME, normalized, ordinal, seconds, units

MAX_CHARACTERS = 4000  # of a longer text, such as a pasted transcript, only the two ends are read
MAX_CONTEXT_CHARACTERS = 40
NEARBY_SECONDS = 10  # what "just before" and "just after" cover
SHARES = {"half": 2, "third": 3, "quarter": 4}

ROUGHLY = r"(?:(?:about|around|roughly|approximately|exactly|the) |~ ?){0,2}"
VIDEO = r"(?:it|this|(?:the|this|that|my) (?:video|clip|film|movie|recording|footage|file|talk|audio))\b"
EDGE = r"(?:the )?(?:very )?(?:start|beginning|end)\b(?! of (?!" + VIDEO + "))"
ENDPOINT = rf"{ROUGHLY}({TIME}|{EDGE}|{NUMBER}(?![\w:]))(?: mark\b)?"
TO = r" ?(?:\b(?:up )?(?:to|until|till?|through|thru)\b|->|[-~\u2013\u2014\u2192\u301c]|到|至|から|부터) ?"
MEASURES_SOMETHING_ELSE = r"(?! ?(?:%|percent|per\b|times\b|degrees|years|days|weeks|months|o'clock))"

DECADE = r"'?(?:\d\d)?\d0'?s\b"
NOT_TIMES = re.compile(
    # "the 80s to 90s" and "1960s"
    r"(?:\b(?:the|his|her|their|my|your|our|early|mid|late)[ -]|(?=')|(?<!at )\b(?=(?:1[5-9]|20)\d0s))"
    rf"{DECADE}(?! mark)(?:(?:,| to| and| or| ?-) ?(?:the )?{DECADE})*"
    # a time of day
    rf"|{CLOCK} (?:o'clock|in the (?:morning|afternoon|evening))\b|\d+ ?[点點時时] ?\d+ minutes",
    FLAGS,
)
# These make a clock that has no cue of its own a verse, a ratio or a score: "John 3:16", "a scale of 1:18".
NOT_A_TIME_BEFORE = re.compile(
    r"(?:[\w,] [A-Z][a-z]+\.?|\b(?i:verses?|chapter|psalms?|ratio|scale|odds|score)(?: of| is| was)?) $"
)
ASPECT_RATIOS = ("16:10", "15:10")
A_DURATION_BEFORE = re.compile(
    r"\b(?:for|takes?|took|lasts?|lasted|every|than|wait|by|needs?|another|is it|are) (?:about |around )?$",
    FLAGS,
)
# After these, a time is as likely to be one that is talked about.
DOUBT_BEFORE = re.compile(
    r"\b(?:should|must|meeting|appointment|train|bus|flight|leaves?|opens?|closes?|arrives?|tomorrow|today"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|oven|bake|cook|boil|stir|flip)\b[^.?!,]*$",
    FLAGS,
)


Readings = Iterator[tuple[float, float, bool]]  # each is (start, end, whether it is sure)


@dataclass(frozen=True)
class _Reader:
    """Turns a matched form into times."""

    duration: float

    def range(self, match: re.Match[str]) -> Readings:
        cue, *ends = match.groups()
        timed = [end for end in ends if re.fullmatch(TIME, end, FLAGS)]
        if not timed:
            return
        readings = [[self._endpoint(end, unit) for end in ends] for unit in units(timed[0])]
        # A bare number takes a unit of the other end: the largest that keeps the two in order.
        start, end = next((pair for pair in readings if pair[0] <= pair[1]), sorted(readings[0]))
        is_clock = all(":" in end for end in ends)
        yield start, end, (cue is not None or is_clock) and not all(map(_may_be_metres, timed))

    def first_or_last(self, match: re.Match[str]) -> Readings:
        first, amount, unit = match.groups()
        length = min(seconds(amount or f"1 {unit}"), self.duration)
        is_idiom = not amount and match.string[: match.start()].lower().endswith("at the ")
        yield *((0.0, length) if first else (self.duration - length, self.duration)), not is_idiom

    def share(self, match: re.Match[str]) -> Readings:
        place, name, of_video = match.groups()
        count = SHARES[name.lower()]
        number = {"middle": (count + 1) / 2}.get(place.lower(), ordinal(place) or count)
        if number <= count:
            length = self.duration / count
            yield (number - 1) * length, number * length, count == 2 or bool(of_video)

    def half(self, match: re.Match[str]) -> Readings:
        middle = self.duration / 2
        yield *((0.0, middle) if match[1] else (middle, self.duration)), True

    def middle(self, match: re.Match[str]) -> Readings:
        yield self.duration / 2, self.duration / 2, True

    def nth_minute(self, match: re.Match[str]) -> Readings:
        if number := ordinal(match[1]):
            yield 60.0 * (number - 1), 60.0 * number, True

    def offset(self, match: re.Match[str]) -> Readings:
        is_range, amount, direction, anchor = match.groups()
        origin = self._endpoint(anchor, 1)
        is_back = direction.lower() == "before" or (direction.lower() == "from" and origin == self.duration)
        time = max(origin - seconds(amount), 0) if is_back else origin + seconds(amount)
        yield *((min(time, origin), max(time, origin)) if is_range else (time, time)), True

    def after(self, match: re.Match[str]) -> Readings:
        time = seconds(match["time"])
        end = time + NEARBY_SECONDS if match.groupdict().get("just") else max(time, self.duration)
        yield time, end, not _may_be_metres(match["time"])

    def before(self, match: re.Match[str]) -> Readings:
        time = seconds(match["time"])
        start = max(time - NEARBY_SECONDS, 0) if match.groupdict().get("just") else 0.0
        yield start, time, not _may_be_metres(match["time"])

    def points(self, match: re.Match[str]) -> Readings:
        times = re.findall(f"{TIME}|{NUMBER}", match[1], FLAGS)
        for time in times:  # "at 10, 20 and 30 seconds"
            value = seconds(time, units(times[-1])[0])
            yield value, value, not _may_be_metres(time)

    def bare(self, match: re.Match[str]) -> Readings:
        time = match[1]
        is_unmistakable = bool(re.match(r"0\d?:|.*:.*[:.]", time))  # no verse, ratio or score looks like this
        if is_unmistakable or not (time in ASPECT_RATIOS or NOT_A_TIME_BEFORE.search(_before(match))):
            yield seconds(time), seconds(time), is_unmistakable

    def without_unit(self, match: re.Match[str]) -> Readings:
        time = seconds(match[1].replace(".", ":"))
        yield time, time, False

    def _endpoint(self, text: str, unit: int) -> float:
        if re.fullmatch(EDGE, text, FLAGS):
            return self.duration if text.lower().endswith("end") else 0.0
        return seconds(text, unit)


Read = Callable[[_Reader, re.Match[str]], Readings]
AND = r"(?:,? (?:and|or) |, )"
LIST = rf"(?:(?:{TIME}|{NUMBER}){AND}){{0,7}}?{TIME}(?:{AND}{TIME}){{0,7}}"
# The forms are tried in this order, and the words of one that is read are not offered to the next.
# Chinese, Japanese and Korean cues stand beside the English ones that mean the same.
FORMS: list[tuple[str, Read]] = [
    # "5 seconds after 1:00", "the 10 seconds before the end"
    (rf"\b(the )?({AMOUNT}) (before|after|from) {ROUGHLY}({CLOCK}|{EDGE})", _Reader.offset),
    # "after 1:00 but before 2:00", "between 30s and 1m", "from 1 min 30 to 2 min"
    (rf"\b(after) {ENDPOINT},? (?:and|but) before {ENDPOINT}", _Reader.range),
    (rf"\b(between) {ENDPOINT} ?(?:and|&|{TO}) ?{ENDPOINT}{MEASURES_SOMETHING_ELSE}", _Reader.range),
    (
        rf"(\b(?:from|at|in|during|around) |[从從在] ?|(?=minutes? \d|seconds? \d|{TIME} ?から))?"
        rf"{ENDPOINT}{TO}{ENDPOINT}{MEASURES_SOMETHING_ELSE}",
        _Reader.range,
    ),
    # "the first 1:30", "the last minute"
    (
        r"(?:(\b(?:first|opening|initial) |(?:前|开头|開頭|最初|冒頭)[的の]?)"
        r"|\b(?:last|final|closing) |(?:最后|最後)[的の]?)"
        rf" ?(?:({AMOUNT}|{CLOCK})|(hour|minute|second)\b(?! half|-))",
        _Reader.first_or_last,
    ),
    # "the second half", "the last third of it"
    (
        r"\b(first|1st|second|2nd|third|3rd|fourth|4th|middle|last|latter|final) (half|third|quarter)\b"
        rf"(?:( of {VIDEO})|(?! of|[ -](?:hour|time)))",
        _Reader.share,
    ),
    (r"(前半)|[后後]半", _Reader.half),
    # "halfway through"
    (rf"\b(?:half|mid)[ -]?way (?:point|mark|(?:through|in|into)(?: {VIDEO}|(?! \w)))", _Reader.middle),
    (rf"\bmiddle of {VIDEO}", _Reader.middle),
    # "the third minute"
    (r"\b([a-z]+(?:-[a-z]+)?|\d+[a-z]{2}) minute\b", _Reader.nth_minute),
    # "after 8:00", "8:00 onwards", "just before 0:40"
    (
        rf"\b(?P<just>just |right |shortly )?(?:after|since|past|beyond) {ROUGHLY}(?P<time>{TIME})",
        _Reader.after,
    ),
    (rf"(?P<time>{TIME}) ?(?:onwards?\b|on\b(?! \w)|之后|之後|以后|以後|以降|から|后|後)", _Reader.after),
    (
        rf"\b(?P<just>just |right |shortly )?(?:before|until|till?|up to) {ROUGHLY}(?P<time>{TIME})",
        _Reader.before,
    ),
    (rf"(?P<time>{TIME}) ?(?:之前|以前|より前|まで)", _Reader.before),
    # "at 10, 20 and 30 seconds", "90 seconds into the video"
    (rf"(?:\b(?:at|around|near|timestamp|timecode) |@ ?|\bt=|[在于於第] ?){ROUGHLY}({LIST})", _Reader.points),
    (
        rf"({TIME})(?: into\b| in\b(?! (?:the|a|an|total|length)\b)|[ -]mark\b"
        r"| ?(?:的时候|的時候|[处處时時]|頃|ごろ|あたり|[でにの]|에))",
        _Reader.points,
    ),
    (rf"\b(?:starting )?from {ROUGHLY}(?P<time>{CLOCK})", _Reader.after),
    # The rest have no cue, or no unit, so most are doubtful: "2:15", "1m30", "at 1.30".
    (
        rf"({CLOCK}|{NUMBER}m ?\d\ds?\b|\bminute \d+\b|{NUMBER} minutes \d+ seconds(?= ?[^\0-~]))",
        _Reader.bare,
    ),
    (rf"\b(?:what|how) about ({AMOUNT})", _Reader.bare),
    (r"\bat (\d{1,2}\.[0-5]\d|\d{1,4})(?= ?[?,!]|\.?$)", _Reader.without_unit),
]


def named_times(question: str, duration: float) -> list[NamedTime]:
    """Return the times that the question names, in its order. A single time starts and ends at once."""
    if len(question) > MAX_CHARACTERS:
        question = f"{question[: MAX_CHARACTERS // 2]} \0 {question[-MAX_CHARACTERS // 2 :]}"
    text, reader = NOT_TIMES.sub(_blanked, normalized(question)), _Reader(duration)
    found: list[tuple[int, NamedTime]] = []
    for pattern, read in FORMS:
        for match in re.finditer(pattern, text, FLAGS):
            times = list(read(reader, match))
            if not times:
                continue
            text = text[: match.start()] + _blanked(match) + text[match.end() :]
            before = _before(match)
            is_doubted = bool(DOUBT_BEFORE.search(before)) and not re.search(r"\b0:|first|last", match[0])
            if ":" not in match[0] and A_DURATION_BEFORE.search(before):
                times = [time for time in times if time[2]]  # "for 10-15 minutes"
            found += [
                (match.start(), NamedTime(round(start, 2), round(end, 2), is_sure and not is_doubted))
                for start, end, is_sure in times
            ]
    return list(dict.fromkeys(time for _, time in sorted(found, key=lambda pair: pair[0])))


def _may_be_metres(time: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+m", time, FLAGS))


def _before(match: re.Match[str]) -> str:
    return match.string[max(match.start() - MAX_CONTEXT_CHARACTERS, 0) : match.start()]


def _blanked(match: re.Match[str]) -> str:
    return "\0" * len(match[0])

"""Describes a video's scenes one frame at a time, and picks the main passages of a talk."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

import numpy as np

from pipeline.checks import phrases
from pipeline.checks.seen import representative_shots
from pipeline.checks.verifier import FrameVerifier
from pipeline.checks.vocabulary import DETERMINERS, PREPOSITIONS, word_set
from pipeline.conversation import Passage, Still, Upload
from pipeline.errors import FrametalkError
from pipeline.evidence import keyword_search, ocr
from pipeline.media import text_size
from pipeline.media.scan import Shots
from pipeline.media.sections import printable_starts, scene_starts
from pipeline.store.pictures import PictureStore

MAX_SCENES = 12
MAX_MAIN_PASSAGES = 6
MAX_PRINTED_LINES = 3
# The second is tried on another frame if the first caption fails its check.
CAPTION_QUESTIONS = ("Describe this image in one short sentence.", "What is the main thing in this image?")
# A caption that starts like this says nothing until after it.
LEAD_IN = re.compile(
    r"^(?:in (?:this|the) \w+,? )?(?:(?:this|the)(?: main)? (?:image|picture|photo|thing|subject)"
    r"(?: in \w+ \w+)? (?:shows|is|features|depicts|displays|captures|presents|contains)(?: of)? "
    r"|(?:we|i) can see |there (?:is|are) )",
    re.IGNORECASE,
)
FRAMING = re.compile(
    r"^(?:an? [\w -]*?(?:image|picture|photo|photograph|view|shot|close-up|close up|scene|collection|group)"
    r" (?:of|shows|showing|captures) )+",
    re.IGNORECASE,
)
ENDS_SUBJECT = word_set("is are sits stands lies holds has have that which who with against")
MAX_SUBJECT_WORDS = 6
MIN_CAPTION_SCORE = 1.5  # lower than for a search, because the model named the thing unprompted


@dataclass(frozen=True)
class Scene:
    start: float
    end: float
    times: tuple[float, ...]  # frames to describe it from, the best first


def scenes_of(pictures: PictureStore, video: Upload, shots: Shots) -> list[Scene]:
    """Return the scenes. Each start is a time that can be printed, and at which a player shows the scene."""
    duration = video.info.duration or 0
    starts = scene_starts(shots, duration, MAX_SCENES)
    with closing(pictures.open(video)) as source:
        printed = printable_starts(source, shots, starts)
    return [
        replace(scene_between(shots, duration, *ends), start=start, end=end)
        for ends, (start, end) in zip(
            pairwise([*starts, duration]), pairwise([*printed, duration]), strict=True
        )
    ]


def scene_between(shots: Shots, duration: float, start: float, end: float) -> Scene:
    """Prefer frames near the middle, since edges mislead, and those that searches have already encoded."""
    middle = (start + end) / 2
    cached = [
        time for time in shots.times[representative_shots(shots, duration)].tolist() if start <= time < end
    ]
    on_screen_then = float(shots.times[max(int(np.searchsorted(shots.starts, middle, "right")) - 1, 0)])
    times = sorted(cached, key=lambda time: abs(time - middle))
    return Scene(start, end, tuple(dict.fromkeys([*times, on_screen_then]))[:2])


def checked_caption(verifier: FrameVerifier, video: Upload, scene: Scene) -> str | None:
    """Return the model's description of a scene, or None if its subject fails the check on both tries."""
    for question, time in zip(CAPTION_QUESTIONS, (scene.times[0], scene.times[-1]), strict=True):
        frame = Still.of(video, time)
        caption = LEAD_IN.sub("", verifier.caption(frame, question))
        if any(verifier.check(frame, subject).score >= MIN_CAPTION_SCORE for subject in _subjects(caption)):
            return caption[0].upper() + caption[1:]
    return None


def printed_lines(pictures: PictureStore, video: Upload, scene: Scene) -> list[str]:
    """Return the first lines of text in a scene that has some, such as a slide."""
    with closing(pictures.open(video)) as source:
        if not text_size.letter_height(source.read(scene.times[0], text_size.EDGE).image):
            return []
        try:
            lines = ocr.read_lines(source.read(scene.times[0]).image)
        except FrametalkError:  # without OCR, the caption stands alone
            return []
    return [line.text for line in lines[:MAX_PRINTED_LINES]]


def central_passages(passages: Sequence[Passage]) -> list[Passage]:
    """From each equal part of a talk, return the passage whose keywords recur most in the whole."""
    keywords = [set(keyword_search.keywords(passage.text)) for passage in passages]
    counts = Counter(word for words in keywords for word in words)

    def centrality(index: int) -> float:
        # Damped, so that neither one frequent word nor sheer length decides.
        return float(
            sum(np.log1p(counts[word]) for word in keywords[index]) / np.sqrt(len(keywords[index]) + 1)
        )

    parts = (
        np.array_split(np.arange(len(passages)), min(len(passages), MAX_MAIN_PASSAGES)) if passages else []
    )
    return [passages[max(part.tolist(), key=centrality)] for part in parts]


def _subjects(caption: str) -> list[str]:
    """Return what a caption is about, plainly and in full: "a dog" and "a black dog riding a skateboard".

    Without a parser the plain form can be wrong, and the full form can hold a wrong detail, so either counts.
    """
    words = phrases.split_words(FRAMING.sub("", caption.partition(", and")[0]))
    words = list(takewhile(lambda word: word not in ENDS_SUBJECT, words))[:MAX_SUBJECT_WORDS]
    while words and words[-1] in DETERMINERS | PREPOSITIONS:
        words.pop()
    full = " ".join(words)
    return list(dict.fromkeys([phrases.without_modifiers(full), full])) if full else []

"""Cuts seeded clips from real footage, slides and synthetic speech, so that the truth about each is known.

What each piece of footage shows is model-labelled. The two splits share no footage.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.generated import RATE, speak, write
from pipeline.media import open_media

SIZE, FPS = (640, 360), 10
TOPICS = ("budget", "holiday", "weather", "contract", "dinner", "library")


@dataclass(frozen=True)
class Footage:
    file: str
    start: float  # at least five seconds from here show the thing, and nothing from the other entries
    thing: str
    words: str  # a regex that any right description of it matches
    near_misses: tuple[str, ...]


FOOTAGE = {
    "dev": [
        Footage("beetle.mp4", 0.5, "a beetle", "beetle|insect|bug|bee", ("a red beetle", "a beetle flying")),
        Footage(
            "big_buck_bunny_30s.webm",
            15.8,
            "a bird",
            "bird|penguin|owl",
            ("a yellow bird", "a bird swimming"),
        ),
        Footage("pool_cleaning.mp4", 4.6, "a swimming pool", "pool", ("someone swimming", "a frozen pool")),
        Footage(
            "sample_demo_1.mp4",
            3,
            "a baby",
            "baby|child|toddler|infant",
            ("a baby sleeping", "a baby eating"),
        ),
        Footage(
            "one-by-one-person-detection.mp4", 19.5, "a table", "table", ("a black table", "a square table")
        ),
        Footage("rocket.jpg", 0, "a rocket", "rocket|launch|shuttle", ("a red rocket", "a rocket exploding")),
        Footage("coffee.png", 0, "a cup of coffee", "coffee|cup", ("a blue cup", "a cup of milk")),
    ],
    "test": [
        Footage("skateboarding_dog.mp4", 2, "a dog", "dog", ("a brown dog", "a dog sleeping")),
        Footage(
            "earth_rotating.mp4", 5, "a planet", "earth|planet|globe", ("a red planet", "a planet exploding")
        ),
        Footage(
            "flower_timelapse.mp4", 0, "a flower", "flower|bud|plant", ("a blue flower", "a wilted flower")
        ),
        Footage("yoga.mp4", 4, "a woman", "woman|yoga|person", ("a woman running", "a woman in red")),
        Footage("sample_demo_9.mp4", 3, "a pepper", "pepper", ("a green pepper", "a pepper burning")),
        Footage("elephant.jpg", 0, "an elephant", "elephant", ("a pink elephant", "an elephant swimming")),
        Footage("chelsea.png", 0, "a cat", "cat\\b|kitten", ("a black cat", "a cat sleeping")),
    ],
}
ABSENT = ("a horse", "a bicycle", "a train", "a pizza", "a boat", "a guitar", "a laptop", "an umbrella")


@dataclass(frozen=True)
class Cut:
    footage: Footage | None  # None for the slide
    start: int
    end: int


@dataclass(frozen=True)
class Clip:
    path: Path
    cuts: list[Cut]
    code: str | None  # on its slide, if it has one
    said: dict[str, float]  # when each topic is spoken about; empty if it has no sound

    def spans(self, footage: Footage) -> list[tuple[int, int]]:
        return [(cut.start, cut.end) for cut in self.cuts if cut.footage == footage]


def make_clip(path: Path, media: Path, split: str, seed: int) -> Clip:
    """Cut four different scenes. Even seeds repeat one of them; odd seeds add a slide and speech."""
    random = Random(f"{split} {seed}")
    scenes: list[Footage | None] = list(random.sample(FOOTAGE[split], 4))
    has_talk = seed % 2 == 1
    scenes.insert(*((random.choice((1, 2, 3)), None) if has_talk else (random.choice((2, 3, 4)), scenes[0])))
    ends = np.cumsum([0, *(random.choice((3, 4, 5)) for _ in scenes)]).tolist()
    cuts = [Cut(footage, *span) for footage, span in zip(scenes, pairwise(ends), strict=True)]
    code = f"{random.choice('KMRTX')}{random.randrange(1000, 10_000)}" if has_talk else None

    said: dict[str, float] = {}
    audio = np.zeros(ends[-1] * RATE, np.float32) if has_talk else None
    if audio is not None:
        for topic, start in zip(
            random.sample(TOPICS, 2), (random.randint(1, 3), random.randint(9, 11)), strict=True
        ):
            samples = speak(f"Now we should talk about the {topic} for a moment.")
            audio[start * RATE : start * RATE + len(samples)] = samples
            said[topic] = start
    write(path, (frame for cut in cuts for frame in _frames(cut, media, code)), FPS, audio)
    return Clip(path, cuts, code, said)


def _frames(cut: Cut, media: Path, code: str | None) -> Iterator[np.ndarray]:
    count = (cut.end - cut.start) * FPS
    if cut.footage is None:
        slide = Image.new("RGB", SIZE, "white")
        lines = f"Visitor information\n\nReception is on floor 2\nDoor code: {code}\nPlease wear your badge"
        ImageDraw.Draw(slide).multiline_text((60, 60), lines, "black", ImageFont.load_default(16), spacing=14)
        yield from [np.asarray(slide)] * count
        return
    with closing(open_media(media / cut.footage.file, cut.footage.file)) as source:
        for index in range(count):
            yield np.asarray(
                ImageOps.pad(source.read(cut.footage.start + index / FPS, 2 * SIZE[0]).image, SIZE)
            )

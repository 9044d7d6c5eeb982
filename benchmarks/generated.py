"""Generates videos with known events. Speech comes from espeak-ng, and objects from Noto's emoji font."""

import io
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

RATE = 16_000
SIZE, FPS = (640, 360), 5
EVENT_SECONDS = 3
CARD = 170  # pixels per side
FONT = "NotoColorEmoji.ttf"

COLOURS = {"red": "#d11", "green": "#1a3", "blue": "#14d", "yellow": "#fe2", "black": "#000", "white": "#fff"}
# These are the Unicode names of emoji.
OBJECTS = """
bicycle, elephant, banana, guitar, umbrella, rocket, helicopter, pineapple, penguin, tractor, anchor, camera,
octopus, butterfly, cactus, mushroom, hamburger, trumpet, violin, ambulance, sailboat, turtle, snail, crown,
key, hammer, strawberry, watermelon, carrot, lemon, owl, duck, horse, rabbit, snake, spider, whale, crab,
scissors, telescope, microscope, trophy, balloon, candle, bell, lock, wrench, doughnut, cookie, grapes,
tomato, sunflower, tulip, rooster, sheep, goat, koala, crocodile, shark, bus, taxi, tent, volcano, rainbow,
hourglass, saxophone, microphone, television, eyeglasses, handbag, jeans, toilet, bathtub, door, bed
"""
PLACES = "garage kitchen library harbour museum garden office bakery station theatre hospital airport school"
TOPICS = "password mascot sponsor nickname symbol theme"
WORDS = "tiger orange window pepper winter silver monkey river button dragon forest coffee chicken mountain"


@dataclass(frozen=True)
class Event:
    kind: str  # "seen" (an object on a card) or "said" (a spoken fact)
    start: float
    end: float
    subject: str
    answer: str

    @property
    def question(self) -> str:
        if self.kind == "seen":
            return f"What colour is the card behind the {self.subject}?"
        topic, place = self.subject.split()
        return f"Which {topic} does the {place} have?"


def speak(text: str, voice: str = "en-us") -> np.ndarray:
    command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout), "r") as wav:
        return np.concatenate([p.to_ndarray()[0] for f in wav.decode(audio=0) for p in resampler.resample(f)])


def write(
    path: Path, frames: Iterable[np.ndarray], fps: int, sound: np.ndarray | None = None, **x264: str
) -> Path:
    with av.open(path, "w") as output:
        video: Any = output.add_stream("libx264", fps, options={"preset": "veryfast", **x264})
        audio: Any = None if sound is None else output.add_stream("aac", RATE, layout="mono")
        for index, pixels in enumerate(frames):
            if index == 0:
                video.height, video.width = pixels.shape[:2]
            output.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            if sound is not None and len(piece := sound[index * RATE // fps : (index + 1) * RATE // fps]):
                part = av.AudioFrame.from_ndarray(piece[None].astype(np.float32), "flt", "mono")
                part.sample_rate = RATE
                output.mux(audio.encode(part))
        output.mux([*video.encode(), *(audio.encode() if audio else ())])
    return path


def eventful_video(path: Path, minutes: int, seed: int) -> list[Event]:
    """Write a video of changing slides, and return its events.

    An object is shown about once per minute, and a fact is spoken about every 75 seconds.
    """
    random = np.random.default_rng(seed)
    seconds = minutes * 60
    events = []
    names = random.permutation([name.strip() for name in OBJECTS.split(",")])
    for name, start in zip(names, _moments(random, seconds, minutes), strict=False):
        events.append(
            Event("seen", start, start + EVENT_SECONDS, str(name), str(random.choice(list(COLOURS))))
        )

    sound = random.standard_normal(seconds * RATE, np.float32) * np.float32(0.002)
    subjects = random.permutation(
        [f"{topic} {place}" for topic in TOPICS.split() for place in PLACES.split()]
    )
    for subject, start in zip(subjects, _moments(random, seconds, seconds // 75), strict=False):
        (topic, place), word = subject.split(), str(random.choice(WORDS.split()))
        speech = speak(f"The {topic} of the {place} is {word}.")
        sound[int(start * RATE) :][: len(speech)] += speech
        events.append(Event("said", start, start + len(speech) / RATE, str(subject), word))
    write(path, _frames(random, seconds, [event for event in events if event.kind == "seen"]), FPS, sound)
    return events


def backdrop(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Return a slide: a soft gradient with some boxes and lines of text on it."""
    image = Image.fromarray(random.integers(60, 200, (3, 5, 3), np.uint8)).resize(
        size, Image.Resampling.BICUBIC
    )
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(size[1] // 16)
    for _ in range(6):
        x, y = (int(random.integers(side)) for side in size)
        draw.rectangle(
            (x, y, x + size[0] // 6, y + size[1] // 9), tuple(random.integers(60, 200, 3).tolist())
        )
        draw.text((x - size[0] // 5, size[1] - y), f"Section {random.integers(99)}: results", "white", font)
    return image


def _moments(random: np.random.Generator, seconds: int, count: int) -> list[float]:
    """Return a random time in each of `count` equal parts of the video, so that no events overlap."""
    return [
        round(seconds / count * part + random.uniform(2, seconds / count - 8), 1) for part in range(count)
    ]


def _frames(random: np.random.Generator, seconds: int, events: Sequence[Event]) -> Iterator[np.ndarray]:
    """Yield the frames. The slide changes every 15 to 60 s, a third of slides pan, and a pointer moves."""
    width, height = SIZE
    cards = {
        event: (_card(event), int(random.integers(width - CARD)), int(random.integers(height - CARD)))
        for event in events
    }
    slide_start = slide_end = 0.0
    for time in np.arange(seconds * FPS) / FPS:
        if time >= slide_end:
            slide_start, slide_end = time, time + random.uniform(15, 60)
            slide = np.asarray(backdrop(random, (width + 200, height)))
            pan = 200 if random.random() < 1 / 3 else 0
        left = int(pan * (time - slide_start) / (slide_end - slide_start))
        frame = slide[:, left : left + width].copy()
        x, y = int((width - 12) * (1 + np.sin(time / 3)) / 2), int((height - 12) * (1 + np.cos(time / 5)) / 2)
        frame[y : y + 12, x : x + 12] = 255
        for event, (card, left, top) in cards.items():
            if event.start <= time < event.end:
                frame[top : top + CARD, left : left + CARD] = card
        yield frame


def _card(event: Event) -> np.ndarray:
    name = {"scissors": "black scissors"}.get(event.subject, event.subject)
    card = Image.new("RGB", (CARD, CARD), COLOURS[event.answer])
    font = ImageFont.truetype(FONT, 109)  # the only size that this bitmap font has
    ImageDraw.Draw(card).text(
        (CARD / 2, CARD / 2), unicodedata.lookup(name), font=font, anchor="mm", embedded_color=True
    )
    return np.asarray(card)

"""Generates the examples from scikit-image's photos: `python -m assets.examples.generate FOLDER`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.generated import RATE, speak, write

HERE = Path(__file__).parent
SIZE = (600, 400)
FPS = 24
TOUR_SECONDS = 4  # for each scene
NARRATION = (
    "Welcome to our little tour.",
    "A drink costs three dollars.",
    "You will need this to get in.",
    "Please do not feed our mascot.",
)


def zoom(photo: Image.Image, seconds: int, per_second: float) -> Iterator[np.ndarray]:
    for index in range(FPS * seconds):
        x, y = (side * per_second * index / FPS for side in SIZE)
        yield np.asarray(photo.resize(SIZE, Image.Resampling.LANCZOS, (x, y, SIZE[0] - x, SIZE[1] - y)))


def slide() -> Image.Image:
    image = Image.new("RGB", SIZE, "white")
    draw = ImageDraw.Draw(image)
    draw.text((50, 60), "Visitor information", "navy", ImageFont.load_default(48))
    lines = "Open from 9 to 5\nThe door code is 4729"
    draw.multiline_text((50, 170), lines, "black", ImageFont.load_default(32), spacing=24)
    return image


def narration(lines: Sequence[str]) -> np.ndarray:
    sound = np.zeros((len(lines), TOUR_SECONDS * RATE), np.float32)
    for scene, line in zip(sound, lines, strict=True):
        samples = speak(line)
        scene[RATE // 2 :][: len(samples)] = samples
    return sound.ravel()


def main(folder: Path) -> None:
    photos = [
        Image.open(folder / name).convert("RGB") for name in ("rocket.jpg", "coffee.png", "chelsea.png")
    ]
    photos[1].save(HERE / "coffee.jpg", quality=88)
    photos[2].save(HERE / "cat.jpg", quality=88)
    rocket, coffee, cat = (ImageOps.fit(photo, SIZE) for photo in photos)
    rocket.resize((300, 200)).save(HERE / "rocket.jpg", quality=85)
    slide().resize((300, 200)).save(HERE / "slide.jpg", quality=85)

    scenes = (frame for photo in (rocket, coffee, cat) for frame in zoom(photo, 2, 0.03))
    write(HERE / "three-scenes.mp4", scenes, FPS, crf="27")
    tour = (frame for photo in (rocket, coffee, slide(), cat) for frame in zoom(photo, TOUR_SECONDS, 0.005))
    write(HERE / "tour.mp4", tour, FPS, narration(NARRATION), crf="27")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

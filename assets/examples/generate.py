"""Generates the example files from scikit-image's photos: `python generate.py SKIMAGE_DATA_FOLDER`."""

import sys
from pathlib import Path

import av
from PIL import Image, ImageOps

HERE = Path(__file__).parent
SIZE = (600, 400)
FPS = 24
SECONDS_PER_SCENE = 2


def main(photos: Path) -> None:
    Image.open(photos / "chelsea.png").convert("RGB").save(HERE / "cat.jpg", quality=88)
    Image.open(photos / "coffee.png").convert("RGB").save(HERE / "coffee.jpg", quality=88)

    ImageOps.fit(Image.open(photos / "rocket.jpg"), (300, 200)).save(HERE / "three-scenes.jpg", quality=85)
    with av.open(HERE / "three-scenes.mp4", "w", options={"movflags": "faststart"}) as video:
        stream = video.add_stream("libx264", FPS, options={"crf": "27"})
        stream.width, stream.height = SIZE
        for name in ("rocket.jpg", "coffee.png", "chelsea.png"):
            scene = ImageOps.fit(Image.open(photos / name).convert("RGB"), SIZE)
            for index in range(FPS * SECONDS_PER_SCENE):
                x, y = (side * 0.03 * index / FPS for side in SIZE)  # a slow zoom
                frame = scene.resize(SIZE, Image.Resampling.LANCZOS, (x, y, SIZE[0] - x, SIZE[1] - y))
                video.mux(stream.encode(av.VideoFrame.from_image(frame)))
        video.mux(stream.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

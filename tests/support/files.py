"""Example media, and functions that generate videos and images for the tests."""

from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from assets import ASSETS
from benchmarks.generated import RATE
from pipeline.media import probe
from pipeline.media.audio import sound_tracks

SHARED_MEDIA = Path(__file__).parents[3] / "shared" / "media"
CAT = ASSETS / "examples" / "cat.jpg"
COFFEE = ASSETS / "examples" / "coffee.jpg"
SCENES = ASSETS / "examples" / "three-scenes.mp4"  # six seconds: a rocket, a coffee, a cat


def write_video(path, images, fps=10, codec="libx264", first_pts=0, prepare=None, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, fps, options={"g": "10"})
        stream.width, stream.height = images[0].size
        if prepare:
            prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts = first_pts + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def counting_video(path, seconds=4, fps=10, **options):
    """Write a video in which each frame shows its own number, in binary, as eight stripes."""
    bits = np.unpackbits(np.arange(round(seconds * fps), dtype=np.uint8)[:, None], axis=1)
    images = [Image.fromarray(row[None] * 255).resize((64, 48), Image.Resampling.NEAREST) for row in bits]
    return write_video(path, images, fps, **options)


def frame_number(image):
    return int(np.packbits(np.asarray(image)[24, 4::8, 1] > 127)[0])


def write_image(path, size=(64, 48), colour="red"):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def write_tracks(path, seconds, sounds=(), subtitles=(), has_picture=True, codec="aac", first_second=0):
    """Write a grey video with these tracks.

    A sound is [channels, samples] at 16 kHz. Subtitles are (a file, its title), and the first is the default.
    """
    with ExitStack() as stack:
        output = stack.enter_context(av.open(path, "w"))
        video = output.add_stream("libx264", 5, width=64, height=48) if has_picture else None
        layouts = ["mono" if len(sound) == 1 else "stereo" for sound in sounds]
        audio = [output.add_stream(codec, RATE, layout=layout) for layout in layouts]
        texts = [stack.enter_context(av.open(file)) for file, _ in subtitles]
        streams = [output.add_stream_from_template(text.streams[0]) for text in texts]
        for stream, (_, title) in zip(streams, subtitles, strict=True):
            stream.metadata.update({"title": title} if title else {})
            stream.disposition = av.stream.Disposition.default.value if stream is streams[0] else 0

        for index in range(seconds * 5 if video else 0):
            frame = av.VideoFrame.from_image(Image.new("RGB", (64, 48), "grey"))
            frame.pts = first_second * 5 + index
            output.mux(video.encode(frame))
        for stream, sound, layout in zip(audio, sounds, layouts, strict=True):
            frame = av.AudioFrame.from_ndarray(np.array(sound, np.float32), "fltp", layout)
            frame.sample_rate, frame.pts = RATE, first_second * RATE
            output.mux([*stream.encode(frame), *stream.encode()])
        output.mux(video.encode() if video else [])
        for text, stream in zip(texts, streams, strict=True):
            for packet in (packet for packet in text.demux() if packet.size):
                packet.stream = stream
                output.mux(packet)
    return path


def tone(seconds, start=0):
    """Return one channel that is silent until `start`."""
    time = np.arange(round(seconds * RATE)) / RATE
    return (np.sin(2 * np.pi * 440 * time) * (time >= start) / 2)[None]


def write_srt(path, *texts, start=0, step=1):
    """Write one cue for each text, each ending as the next starts."""
    stamps = [
        f"{int(t // 3600):02}:{int(t // 60 % 60):02}:{t % 60:06.3f}" for t in start + step * np.arange(99)
    ]
    cues = (f"{n + 1}\n{stamps[n]} --> {stamps[n + 1]}\n{text}\n\n" for n, text in enumerate(texts))
    path.write_text("".join(cues), encoding="utf-8")
    return path


def write_screenshot(path, lines, size=(720, 6000)):
    """Write a long screenshot with these lines of text spread down it."""
    draw = ImageDraw.Draw(image := Image.new("RGB", size, "white"))
    for index, line in enumerate(lines):
        draw.text((30, (index + 0.5) * size[1] / len(lines)), line, "black", font_size=26)
    image.save(path)
    return path


def read_sound(path):
    """Return a file's first sound track in mono, at 16 kHz."""
    track = sound_tracks(path, path.name, probe(path, path.name))[0]
    return np.concatenate(list(track.read(RATE, "mono")), axis=1)[0]

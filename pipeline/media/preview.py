"""A small copy of a video that a browser cannot play, with the same times."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np

from pipeline.media.sound import read_sound
from pipeline.media.source import MediaSource, fitted

Form = Literal["mp4", "webm"]  # the second is for browsers that were built without H.264

EDGE = 854
MAX_PREVIEW_FPS = 30
SOUND_RATE = 48_000
CODECS = {
    "mp4": ("libx264", {"preset": "veryfast", "crf": "28"}, "aac"),
    "webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "38", "b": "0"}, "libopus"),
}


def write_preview(
    source: MediaSource, sound: Path | None, target: Path, form: Form, advance: Callable[[float], None]
) -> None:
    video_codec, options, sound_codec = CODECS[form]
    duration = source.info.duration or 0
    _, firsts = np.unique((source.times * MAX_PREVIEW_FPS + 0.25).astype(int), return_index=True)
    pieces = read_sound(sound, sound.name, SOUND_RATE) if sound else iter(())

    with av.open(target, "w", form, options={"movflags": "faststart"} if form == "mp4" else {}) as output:
        video: Any = output.add_stream(video_codec, MAX_PREVIEW_FPS, options=options)
        # Even sides, and 8 bits, are all that every decoder takes.
        video.width, video.height = (
            side + side % 2 for side in fitted(source.info.width, source.info.height, EDGE)
        )
        video.pix_fmt, video.codec_context.time_base = "yuv420p", Fraction(1, 1000)
        audio: Any = sound and output.add_stream(sound_codec, SOUND_RATE, layout="mono")
        samples, shown_at = 0, -1

        # The last frame comes twice, so that it lasts until the end.
        for time in [*source.times[firsts].tolist(), duration - 1 / MAX_PREVIEW_FPS]:
            advance(time / duration)
            if round(time * 1000) > shown_at:
                frame = av.VideoFrame.from_image(source.read(time, EDGE).image)
                frame.pts = shown_at = round(time * 1000)
                frame.time_base = Fraction(1, 1000)
                output.mux(video.encode(frame))
            while samples < time * SOUND_RATE and (piece := next(pieces, None)) is not None:
                part = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
                part.sample_rate, part.pts = SOUND_RATE, samples
                samples += len(piece)
                output.mux(audio.encode(part))
        output.mux([*video.encode(), *(audio.encode() if audio else ())])

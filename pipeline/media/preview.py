"""Transcodes a video that a browser cannot play into a small preview with the same timestamps."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np

from pipeline.media.audio import read_audio
from pipeline.media.source import TIME_DECIMALS, MediaSource, fitted, on_screen

PreviewFormat = Literal["mp4", "webm"]  # WebM is for browsers that were built without H.264

EDGE = 854
MAX_PREVIEW_FPS = 30
SAMPLE_RATE = 48_000
CODECS = {
    "mp4": ("libx264", {"preset": "veryfast", "crf": "28"}, "aac"),
    "webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "38", "b": "0"}, "libopus"),
}


def write_preview(
    source: MediaSource,
    audio_path: Path | None,
    target: Path,
    form: PreviewFormat,
    advance: Callable[[float], None],
    span: tuple[float, float] | None = None,
    edge: int | None = EDGE,
) -> None:
    """Write the video, or only `span` of it in seconds, with at most `edge` pixels per side."""
    video_codec, options, audio_codec = CODECS[form]
    start, end = span or (0.0, source.info.duration or 0)
    times = np.array([start, *source.times[(source.times > start) & (source.times < end)]]) - start
    duration = end - start
    _, frame_indices = np.unique((times * MAX_PREVIEW_FPS + 0.25).astype(int), return_index=True)
    audio_chunks = read_audio(audio_path, audio_path.name, SAMPLE_RATE) if audio_path else iter(())
    audio_chunks = _after(audio_chunks, round(start * SAMPLE_RATE))

    with av.open(target, "w", form, options={"movflags": "faststart"} if form == "mp4" else {}) as output:
        video: Any = output.add_stream(video_codec, MAX_PREVIEW_FPS, options=options)
        # Only even dimensions and 8-bit colour are supported by every decoder.
        video.width, video.height = (
            side + side % 2 for side in fitted(source.info.width, source.info.height, edge)
        )
        video.pix_fmt, video.codec_context.time_base = "yuv420p", Fraction(1, 1000)
        audio: Any = audio_path and output.add_stream(audio_codec, SAMPLE_RATE, layout="mono")
        samples, last_pts = 0, -1

        # The last frame is written twice, so that it stays on screen until the end.
        for time in [*times[frame_indices].tolist(), duration - 1 / MAX_PREVIEW_FPS]:
            advance(time / duration)
            if round(time * 1000) > last_pts:
                frame = av.VideoFrame.from_image(
                    source.read(on_screen(source, round(start + time, TIME_DECIMALS)), edge).image
                )
                frame.pts = last_pts = round(time * 1000)
                frame.time_base = Fraction(1, 1000)
                output.mux(video.encode(frame))
            while samples < time * SAMPLE_RATE and (chunk := next(audio_chunks, None)) is not None:
                audio_frame = av.AudioFrame.from_ndarray(chunk[None], "flt", "mono")
                audio_frame.sample_rate, audio_frame.pts = SAMPLE_RATE, samples
                samples += len(chunk)
                output.mux(audio.encode(audio_frame))
        output.mux([*video.encode(), *(audio.encode() if audio else ())])


def _after(chunks: Iterator[np.ndarray], samples: int) -> Iterator[np.ndarray]:
    for chunk in chunks:
        if samples < len(chunk):
            yield chunk[samples:]
        samples = max(samples - len(chunk), 0)

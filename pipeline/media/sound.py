"""A video's sound track as one stream of samples that starts with the first frame."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from pipeline.media.container import open_video, read_frame_table
from pipeline.media.video import decodable_frames

DRIFT_SECONDS = 0.1  # beyond this, a gap in the timestamps is filled and an overlap is cut


def has_sound(path: Path, name: str) -> bool:
    container, _ = open_video(path, name)
    with container:
        return any(track.codec_context for track in container.streams.audio)


def read_sound(path: Path, name: str, rate: int) -> Iterator[np.ndarray]:
    """Mono float32, in pieces of up to a second or so. Nothing for a video without sound."""
    frame_table = read_frame_table(path, name)
    container, _ = open_video(path, name)
    with container:
        tracks = [track for track in container.streams.audio if track.codec_context]
        if not tracks:
            return
        track = min(tracks, key=lambda track: not track.disposition & av.stream.Disposition.default)
        position, form = 0, None
        for frame in decodable_frames(container.demux(track)):
            if form != (form := (frame.format.name, frame.layout.name, frame.rate)):  # it can change part-way
                resampler = av.AudioResampler("flt", "mono", rate)
            start = position if frame.time is None else round((frame.time - frame_table.start) * rate)
            if start > frame_table.duration * rate:
                return
            if start < position - DRIFT_SECONDS * rate:
                continue
            while start > position + DRIFT_SECONDS * rate:
                yield np.zeros(gap := min(start - position, rate), np.float32)
                position += gap
            for piece in resampler.resample(frame):
                yield piece.to_ndarray()[0]
                position += piece.samples

"""Decodes a video's audio track as one continuous stream of samples, aligned with the first frame."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from pipeline.media.container import open_video, read_frame_table
from pipeline.media.video import decodable_frames

DRIFT_SECONDS = 0.1  # beyond this, a gap in the timestamps is filled and an overlap is cut


def has_audio(path: Path, name: str) -> bool:
    container, _ = open_video(path, name)
    with container:
        return any(track.codec_context for track in container.streams.audio)


def read_audio(path: Path, name: str, rate: int) -> Iterator[np.ndarray]:
    """Yield mono float32 samples in chunks of up to about a second. Yield nothing if there is no audio."""
    frame_table = read_frame_table(path, name)
    container, _ = open_video(path, name)
    with container:
        tracks = [track for track in container.streams.audio if track.codec_context]
        if not tracks:
            return
        track = min(tracks, key=lambda track: not track.disposition & av.stream.Disposition.default)
        position, input_format = 0, None
        for frame in decodable_frames(container.demux(track)):
            frame_format = (frame.format.name, frame.layout.name, frame.rate)
            if frame_format != input_format:  # the format can change mid-stream
                input_format = frame_format
                resampler = av.AudioResampler("flt", "mono", rate)
            start = position if frame.time is None else round((frame.time - frame_table.start) * rate)
            if start > frame_table.duration * rate:
                return
            if start < position - DRIFT_SECONDS * rate:
                continue
            while start > position + DRIFT_SECONDS * rate:
                yield np.zeros(gap := min(start - position, rate), np.float32)
                position += gap
            for chunk in resampler.resample(frame):
                yield chunk.to_ndarray()[0]
                position += chunk.samples

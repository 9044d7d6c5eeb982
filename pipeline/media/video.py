"""Decodes video frames by timestamp with PyAV."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from pipeline.conversation import Box, MediaInfo
from pipeline.media import budget, file_types, hdr
from pipeline.media.container import MIME_BY_FORMAT, format_of, open_video
from pipeline.media.frame_table import read_frame_table
from pipeline.media.recordings import on_one_clock
from pipeline.media.source import (
    TIME_DECIMALS,
    Frame,
    Size,
    UnreadableError,
    check_size,
    corners,
    cut_short_notice,
    fitted,
    is_huge,
    on_screen,
    output_size,
)
from pipeline.media.transparency import on_background
from pipeline.runtime.cores import cores

# Keyed by the signs of a, b, c, d in the display matrix, which takes (x, y) to (ax + cy, bx + dy).
TRANSPOSES = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
SWAPS_AXES = [method for (a, _, _, _), method in TRANSPOSES.items() if a == 0]
CONVERSION_BYTES = 16  # per pixel: FFmpeg's RGB, Pillow's copy of it, and two more copies at most


class VideoSource:
    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self.frame_table = read_frame_table(path, name)
        self.times = self.frame_table.times
        self._key_times = self.times[self.frame_table.keyframes]
        self._can_seek = True
        self._reformatter = VideoReformatter()  # reused, because setting one up costs more than a conversion
        self._open()
        try:
            self.info = self._describe()
        except BaseException:
            self.close()
            raise

    def size_at(self, time: float) -> Size:
        frame = self._decode(time)
        width, height = self._square_size(frame, None)
        check_size(self._name, "a video", width, height)
        return (height, width) if _transpose_of(frame) in SWAPS_AXES else (width, height)

    def read(self, time: float, edge: int | None = None, box: Box | None = None) -> Frame:
        frame = self._decode(time)
        size = self._square_size(frame, None if box else edge)
        check_size(self._name, "a video", *size)
        # Ordinary frames are converted in milliseconds, and should not wait for photos.
        with budget.reserve(CONVERSION_BYTES * math.prod(size)) if is_huge(size) else nullcontext():
            if box:
                image = self._to_display_image(frame, size, shrinks=False).crop(corners(box))
                image = image.resize(output_size(image.size, edge), Image.Resampling.BICUBIC)
            else:
                image = self._to_display_image(frame, output_size(size, edge), bool(edge) or is_huge(size))
        return Frame(self._position, image)

    def close(self) -> None:
        self._container.close()

    def _decode(self, time: float) -> av.VideoFrame:
        time = on_screen(self, time)
        if time < self._position or self._keyframe_before(time) > self._position:
            self._seek(time)
        while self._position < time and self._decode_next():
            pass
        if self._frame is None:
            raise file_types.damaged(self._path, self._name, "damaged, and none of its frames can be decoded")
        return self._frame

    def _describe(self) -> MediaInfo:
        if self._stream.codec_context is None:
            cause = f"it is {file_types.describe(self._path)} in a codec that is not supported"
            raise UnreadableError(self._name, f"{cause}; convert it to H.264")
        check_size(self._name, "a video", self._stream.width, self._stream.height)
        self._decode_next()
        width, height = self.size_at(self._position)
        table = self.frame_table
        notices = (cut_short_notice(self._name, table.duration),) if table.is_truncated else ()
        mime = MIME_BY_FORMAT.get(format_of(self._container), file_types.UNKNOWN)
        start = round(max(table.start, 0), TIME_DECIMALS)
        return MediaInfo("video", width, height, table.duration, mime, notices, start=start)

    def _open(self) -> None:
        self._container, self._stream = open_video(self._path, self._name)
        if self._stream.codec_context is not None:
            self._stream.thread_type = "AUTO"
            self._stream.thread_count = min(cores() + 1, 16)  # FFmpeg's own rule
        self._restart_decoding()

    def _restart_decoding(self) -> None:
        packets = on_one_clock(self._container.demux(self._stream), self.frame_table.recordings)
        self._frames = decodable_frames(packets)
        self._frame: av.VideoFrame | None = None  # the last decoded frame, whose time is `_position`
        self._position = -math.inf

    def _decode_next(self) -> bool:
        frame = next(self._frames, None)
        if frame is None:
            return False
        timestamp = frame.dts if frame.pts is None else frame.pts
        if timestamp is not None:
            self._frame = frame
            self._position = float(
                np.round((timestamp - self.frame_table.origin) * self._tick, TIME_DECIMALS)
            )
        return True

    def _seek(self, time: float) -> None:
        """Move the decoder to `time` or earlier. If seeking fails, fall back to decoding from the start."""
        if self._can_seek:
            # MPEG-TS seeks to any packet and then skips to the next keyframe, which can overshoot.
            # The second attempt therefore seeks to before the preceding keyframe.
            for target in (time, self._keyframe_before(time) - 1):
                with suppress(av.FFmpegError, OverflowError):
                    self._seek_container(target)
                    self._restart_decoding()
                    if self._decode_next() and self._position <= time:
                        return
            self._can_seek = False
        elif time >= self._position:
            return
        self.close()
        self._open()

    def _seek_container(self, time: float) -> None:
        if self.frame_table.recordings:  # their timestamps are ambiguous, so seek to the keyframe's byte
            index = np.searchsorted(self._key_times, time, "right")
            position = int(self.frame_table.key_positions[index - 1]) if index else 0
            self._container.seek(position, unsupported_byte_offset=True)
        else:
            self._container.seek(self.frame_table.origin + round(time / self._tick), stream=self._stream)

    @property
    def _tick(self) -> float:
        return float(self._stream.time_base or 0)

    def _keyframe_before(self, time: float) -> float:
        index = np.searchsorted(self._key_times, time, "right")
        return float(self._key_times[index - 1]) if index else -math.inf

    def _square_size(self, frame: av.VideoFrame, edge: int | None) -> Size:
        """Return a frame's size in square pixels, before any rotation."""
        return fitted(frame.width * float(self._stream.sample_aspect_ratio or 1), frame.height, edge)

    def _to_display_image(self, frame: av.VideoFrame, size: Size, shrinks: bool) -> Image.Image:
        is_hdr = frame.color_trc == hdr.PQ
        has_alpha = frame.format.has_palette or any(
            component.is_alpha for component in frame.format.components
        )
        pixel_format = "rgb48le" if is_hdr else "rgba" if has_alpha else "rgb24"
        pixels = self._reformatter.reformat(
            frame, *size, pixel_format, interpolation="AREA" if shrinks else None
        ).to_ndarray()
        image = on_background(Image.fromarray(hdr.tone_map(pixels) if is_hdr else pixels))
        method = _transpose_of(frame)
        return image if method is None else image.transpose(method)


def _transpose_of(frame: av.VideoFrame) -> Image.Transpose | None:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return None
    return TRANSPOSES.get(tuple(np.sign(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]).tolist()))


def decodable_frames(packets: Iterator[av.Packet]) -> Iterator[Any]:
    """Yield the frames that decode. Skip a damaged packet, and stop without an error at container damage."""
    with suppress(av.FFmpegError):
        for packet in packets:
            with suppress(av.FFmpegError):
                yield from packet.decode()

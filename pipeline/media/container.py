"""Opens a container with FFmpeg safely, and tells whether it is cut short."""

from pathlib import Path

import av
from av.container import InputContainer

from pipeline.media import file_types
from pipeline.media.source import NoPictureError

# The allowed FFmpeg demuxers. Never add concat or hls, because a playlist can open other files.
MIME_BY_FORMAT = {
    "mov": "video/mp4",
    "matroska": "video/webm",
    "avi": "video/x-msvideo",
    "mpegts": "video/mp2t",
    "mpeg": "video/mpeg",
    "flv": "video/x-flv",
    "ogg": "video/ogg",
    "asf": "video/x-ms-asf",
    **dict.fromkeys(["mxf", "dv", "rm", "ivf", "yuv4mpegpipe"], "application/octet-stream"),
}
SOUND_MIME_BY_FORMAT = {
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "flac": "audio/flac",
    "aac": "audio/aac",
    "aiff": "audio/aiff",
    "amr": "audio/amr",
    "caf": "audio/x-caf",
}
OPTIONS = {
    "format_whitelist": ",".join([*MIME_BY_FORMAT, *SOUND_MIME_BY_FORMAT]),
    "merge_pmt_versions": "1",  # joined MPEG-TS recordings may number their streams differently
}
MATROSKA_SEGMENT = bytes.fromhex("18538067")


def open_container(path: Path, name: str) -> InputContainer:
    try:
        return av.open(path, metadata_errors="ignore", options=OPTIONS)
    except av.FFmpegError as error:
        raise file_types.unopenable(path, name) from error


def open_video(path: Path, name: str) -> tuple[InputContainer, av.VideoStream]:
    container = open_container(path, name)
    if (stream := video_stream(container)) is None:
        container.close()
        raise NoPictureError(name, "it is sound alone, and has no picture")
    return container, stream


def video_stream(container: InputContainer) -> av.VideoStream | None:
    cover_art = av.stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover_art), None)


def format_of(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def is_cut_short(path: Path, stream: av.stream.Stream) -> bool:
    """Detect truncation between two packets, which shows only in the index or in the declared file size."""
    size = path.stat().st_size
    return any(entry.pos >= size for entry in stream.index_entries) or _declared_size(path) > size


def _declared_size(path: Path) -> int:
    """Return the file size that an AVI, WAV or Matroska header declares, or 0 if there is none.

    These formats keep their index at the end, so a truncated file has no index to check.
    """
    with path.open("rb") as file:
        head = file.read(128)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size >= 2**31 - 2**16 else size  # a recorder that cannot seek writes a huge placeholder
    before, found, rest = head.partition(MATROSKA_SEGMENT)
    if not (head.startswith(b"\x1aE\xdf\xa3") and found and rest):
        return 0
    # This is an EBML variable-length integer: the position of the first set bit gives its length in bytes.
    # A value of all ones means that the file is still being written.
    length = 9 - rest[0].bit_length()
    size = int.from_bytes(rest[:length]) % 2 ** (7 * length)
    return 0 if size == 2 ** (7 * length) - 1 else len(before + found) + length + size

"""Says what a refused file is, and whether it is damaged, unsupported or too large."""

import re
from pathlib import Path

import chardet

from pipeline.media.source import UnreadableError
from pipeline.strings import format_bytes

HEAD_BYTES = 2**16
UNKNOWN = "application/octet-stream"

# Both tables are keyed by the MIME types that chardet reports.
SUPPORTED = {
    "audio/aiff": "an AIFF sound file",
    "audio/flac": "a FLAC sound file",
    "audio/mp4": "an M4A sound file",
    "audio/mpeg": "an MP3 sound file",
    "audio/ogg": "an Ogg file",
    "audio/wav": "a WAV sound file",
    "image/avif": "an AVIF image",
    "image/bmp": "a BMP image",
    "image/gif": "a GIF image",
    "image/heic": "a HEIC image",
    "image/heif": "a HEIF image",
    "image/jpeg": "a JPEG image",
    "image/png": "a PNG image",
    "image/tiff": "a TIFF image",
    "image/webp": "a WebP image",
    "video/mp4": "an MP4 video",
    "video/quicktime": "a QuickTime video",
    "video/webm": "a Matroska or WebM video",
    "video/x-msvideo": "an AVI video",
}
SAVE_AS_IMAGE, UNPACK = "save it as PNG or JPEG", "attach the files that are in it"
UNSUPPORTED = {
    "application/gzip": ("a gzip archive", UNPACK),
    "application/pdf": ("a PDF document", "save its pages as PNG or JPEG"),
    "application/vnd.rar": ("a RAR archive", UNPACK),
    "application/x-7z-compressed": ("a 7z archive", UNPACK),
    "application/x-tar": ("a tar archive", UNPACK),
    "application/zip": ("a ZIP archive", UNPACK),
    "image/jxl": ("a JPEG XL image", SAVE_AS_IMAGE),
    "image/svg+xml": ("an SVG drawing", SAVE_AS_IMAGE),
    "image/vnd.adobe.photoshop": ("a Photoshop image", SAVE_AS_IMAGE),
    "text/html": ("a web page", "download the video or the image itself"),
    "text/plain": ("a text file", "it is not a video or an image, nor SRT, WebVTT, ASS or SBV subtitles"),
    "application/x-mpegurl": ("a playlist", "attach the video itself"),
}
# chardet tells these apart from plain text only if they declare an encoding.
TEXT_SIGNATURES = {
    "text/html": rb"(?i)<!doctype html|<html[\s>]",
    "image/svg+xml": rb"<svg[\s>]",
    "application/x-mpegurl": rb"#EXTM3U|ffconcat version",
}
OFFICE_PREFIXES = ("application/vnd.openxmlformats-", "application/vnd.oasis.")


def read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def is_text(head: bytes) -> bool:
    return chardet.detect(head)["encoding"] is not None


def unopenable(path: Path, name: str) -> UnreadableError:
    """Return the error for a file that no reader opens. If its format is supported, it must be damaged."""
    mime = _mime(path)
    if mime in SUPPORTED:
        return damaged(path, name)
    if mime == UNKNOWN:
        return UnreadableError(name, "it is not a video, an image or sound in any known format")
    advice = UNSUPPORTED[mime][1] if mime in UNSUPPORTED else "attach a video, an image or sound"
    return UnreadableError(name, f"it is {describe(path)}, which is not supported; {advice}")


def damaged(path: Path, name: str, how: str = "damaged or incomplete") -> UnreadableError:
    return UnreadableError(name, f"it is {describe(path)}, but it is {how}")


def too_large(name: str, description: str, size: int, limit: int) -> UnreadableError:
    rounded = int(float(f"{size:.3g}"))
    cause = (
        f"it is {description} of {format_bytes(rounded)}, which is over the limit of {format_bytes(limit)}"
    )
    return UnreadableError(name, cause)


def describe(path: Path) -> str:
    """Return what a file is, with its article, such as "an MP4 video"."""
    mime = _mime(path)
    if mime in UNSUPPORTED:
        return UNSUPPORTED[mime][0]
    if mime.startswith(OFFICE_PREFIXES):
        return "an office document"
    return SUPPORTED.get(mime, "a media file" if mime == UNKNOWN else f"a file of the type {mime}")


def _mime(path: Path) -> str:
    head = read_head(path)
    mime = chardet.detect(head)["mime_type"] or UNKNOWN
    signed = (text_mime for text_mime, signature in TEXT_SIGNATURES.items() if re.search(signature, head))
    return next(signed, mime) if mime.startswith("text/") else mime

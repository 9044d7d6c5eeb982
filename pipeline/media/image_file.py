"""Opens image files with Pillow, estimates the memory that decoding takes, and words Pillow's errors."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageFile
from pillow_heif import register_heif_opener

from pipeline.errors import FrametalkError, error_summary
from pipeline.media.file_types import SUPPORTED, UNKNOWN
from pipeline.media.source import UnreadableError

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below a phone's largest photo; `check_size` applies ours
# glibc keeps freed blocks of up to 32 MiB in each thread's own heap. Larger ones go back to the system.
Image.core.set_block_size(64 * 2**20)

# Without this allowlist, Pillow would pass PostScript to Ghostscript, and accept MPEG video it cannot decode.
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "TIFF", "BMP")
PIXEL_BYTES = 4  # Pillow pads RGB to four bytes
# The bytes per pixel of a decoder's own buffers. The other decoders write straight into the image.
BUFFER_BYTES = {"WEBP": 12, "AVIF": 8, "HEIF": 8, "TIFF": 4}

ImageData = Path | bytes


def open_header(file: ImageData) -> ImageFile.ImageFile:
    """Open an image without decoding it."""
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS)


def mime_of(image: Image.Image) -> str:
    return Image.MIME.get(image.format or "", UNKNOWN)


def describe(mime: str) -> str:
    return SUPPORTED.get(mime, "an image")


def decoding_bytes(image: Image.Image) -> int:
    """Estimate the peak memory of loading an image."""
    return image.width * image.height * (PIXEL_BYTES + BUFFER_BYTES.get(image.format or "", 0))


@contextmanager
def translate_errors(name: str, description: str) -> Iterator[None]:
    try:
        yield
    except FrametalkError:
        raise
    except FileNotFoundError as error:  # its own message has the file's path
        raise UnreadableError(name, str(error.strerror).lower()) from error
    except Exception as error:  # Pillow's plugins raise OSError, SyntaxError, ValueError, EOFError and more
        raise UnreadableError(
            name, f"it is {description}, but it is damaged ({error_summary(error)})"
        ) from error

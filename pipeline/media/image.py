"""Opens an image file as a photo, a stack of pages or an animation."""

from contextlib import closing

from PIL import Image

from pipeline.media.animation import AnimationSource, Timeline
from pipeline.media.image_file import ImageData, describe, mime_of, open_header, translate_errors
from pipeline.media.pages import PagesSource
from pipeline.media.photo import PhotoSource
from pipeline.media.source import check_size

# In the other formats, a second image is a page, a depth map or a gain map, and not an animation frame.
ANIMATED_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")


def open_image(
    file: ImageData, name: str, timeline: Timeline | None = None
) -> PhotoSource | AnimationSource | None:
    """Open an image. Return None if the file is not in a supported image format, or its header is damaged."""
    try:
        header: Image.Image = open_header(file)
    except Exception:  # Pillow's plugins raise many types for a damaged header
        return None
    description = describe(mime_of(header))
    with closing(header), translate_errors(name, description):
        check_size(name, description, *header.size)
        if header.format in ANIMATED_FORMATS and getattr(header, "is_animated", False):
            return AnimationSource(file, name, timeline)
        if header.format == "TIFF" and getattr(header, "is_animated", False):
            return PagesSource(file, name, header)
        return PhotoSource(file, name, header)

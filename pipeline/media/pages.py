"""Stacks the pages of a TIFF file into one tall image."""

from collections.abc import Callable
from itertools import count

from PIL import ExifTags, Image

from pipeline.media.source import MAX_PIXELS

MAX_PAGES = 16
MAX_STACKED_PIXELS = MAX_PIXELS // 2
GAP = 16  # pixels of grey between two pages
NOT_A_PAGE = 0b101  # the bits of NewSubfileType that mark a thumbnail or a mask


def stack_pages(
    tiff: Image.Image, name: str, decode: Callable[[Image.Image], Image.Image]
) -> tuple[Image.Image, tuple[str, ...]]:
    """Return the pages from top to bottom, and a notice if there are several or if some are left out."""
    pages, left_out = [decode(tiff)], ""
    for index in count(1):
        try:
            tiff.seek(index)
            if tiff.getexif().get(ExifTags.Base.NewSubfileType, 0) & NOT_A_PAGE:
                continue
            width, height = _stacked_size([*pages, tiff])
            if len(pages) == MAX_PAGES or width * height > MAX_STACKED_PIXELS:
                left_out = "do not fit in one picture"
                break
            pages.append(decode(tiff))
        except EOFError:
            break
        except (OSError, SyntaxError, ValueError, TypeError):
            left_out = "are damaged"
            break

    notices = [f"The {len(pages)} pages of {name} are shown as one tall picture."] if len(pages) > 1 else []
    if left_out:
        notices.append(f"Left out of {name}: the pages from {len(pages) + 1} on, which {left_out}.")
    stack, top = Image.new("RGB", _stacked_size(pages), "gray"), 0
    for page in pages:
        stack.paste(page, (0, top))
        top += page.height + GAP
    return stack, tuple(notices)


def _stacked_size(pages: list[Image.Image]) -> tuple[int, int]:
    return max(page.width for page in pages), sum(page.height + GAP for page in pages) - GAP

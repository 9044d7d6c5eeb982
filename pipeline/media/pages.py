"""Stacks the pages of a TIFF file into one tall image."""

import math
from contextlib import closing
from dataclasses import dataclass
from itertools import count

from PIL import ExifTags, Image

from pipeline.conversation import Box, MediaInfo
from pipeline.media import budget
from pipeline.media.image_file import PIXEL_BYTES, ImageData, decoding_bytes, open_header
from pipeline.media.photo import PhotoSource
from pipeline.media.rgb import conversion_bytes, shrinking_bytes, shrunk_rgb, upright_rgb
from pipeline.media.source import MAX_PIXELS, Size, corners, is_huge, output_size

MAX_PAGES = 16
MAX_STACKED_PIXELS = MAX_PIXELS // 2
GAP = 16  # pixels of grey between two pages
NOT_A_PAGE = 0b101  # the bits of NewSubfileType that mark a thumbnail or a mask
DAMAGE = (OSError, SyntaxError, ValueError, TypeError)


@dataclass(frozen=True)
class _Page:
    index: int  # among the file's images
    size: Size  # Pillow reports a TIFF's upright size
    num_bytes: int  # the memory that decoding and converting it takes


class PagesSource(PhotoSource):
    """A TIFF of several pages. Only one page is decoded at a time."""

    def __init__(self, file: ImageData, name: str, header: Image.Image) -> None:
        super().__init__(file, name, header)
        self._pages, self._left_out = _list_pages(header)
        self.stored_size = _stacked_size(self._pages)

    def _read(self, edge: int | None, box: Box | None) -> Image.Image:
        num_bytes = max(page.num_bytes for page in self._pages)
        if is_huge(self.stored_size):
            num_bytes += shrinking_bytes(output_size(box[2:] if box else self.stored_size, edge))
        else:
            num_bytes += 2 * PIXEL_BYTES * math.prod(self.stored_size)
        with budget.reserve(num_bytes):
            while (image := self._stack(edge, box)) is None:
                self.stored_size = _stacked_size(self._pages)
        if box is None:  # otherwise some pages were skipped, and may be damaged
            self._info = MediaInfo("image", *self.stored_size, None, self._mime, self._notices())
        return image

    def _stack(self, edge: int | None, box: Box | None) -> Image.Image | None:
        """Return the stack. If a later page is damaged, drop the pages from there on and return None."""
        box = box or (0, 0, *self.stored_size)
        left, top, right, bottom = corners(box)
        shrinks = is_huge(self.stored_size)
        stack = Image.new("RGB", output_size(box[2:], edge) if shrinks else box[2:], "gray")
        x_scale, y_scale = stack.width / box[2], stack.height / box[3]
        for number, page in enumerate(self._pages):
            page_top = sum(earlier.size[1] + GAP for earlier in self._pages[:number])
            part = (
                left,
                max(top - page_top, 0),
                min(right, page.size[0]),
                min(bottom - page_top, page.size[1]),
            )
            if part[2] <= part[0] or part[3] <= part[1]:
                continue
            y, end = (round((page_top + side - top) * y_scale) for side in part[1::2])
            size = max(round((part[2] - left) * x_scale), 1), max(end - y, 1)
            try:
                with closing(open_header(self._file)) as tiff:
                    tiff.seek(page.index)
                    stack.paste(
                        shrunk_rgb(tiff, part, size) if shrinks else upright_rgb(tiff).crop(part), (0, y)
                    )
            except DAMAGE:
                if number == 0:
                    raise
                self._pages, self._left_out = self._pages[:number], "are damaged"
                return None
        return stack if shrinks else upright_rgb(stack, edge)

    def _notices(self) -> tuple[str, ...]:
        total, name = len(self._pages), self._name
        notices = [f"The {total} pages of {name} are shown as one tall picture."] if total > 1 else []
        if self._left_out:
            notices.append(f"Left out of {name}: the pages from {total + 1} on, which {self._left_out}.")
        return tuple(notices)


def _list_pages(tiff: Image.Image) -> tuple[list[_Page], str]:
    """Return the pages from top to bottom, and the reason if later ones are left out."""
    pages = [_current_page(tiff)]
    for index in count(1):
        try:
            tiff.seek(index)
            if tiff.getexif().get(ExifTags.Base.NewSubfileType, 0) & NOT_A_PAGE:
                continue
        except EOFError:
            break
        except DAMAGE:
            return pages, "are damaged"
        page = _current_page(tiff)
        if len(pages) == MAX_PAGES or math.prod(_stacked_size([*pages, page])) > MAX_STACKED_PIXELS:
            return pages, "do not fit in one picture"
        pages.append(page)
    return pages, ""


def _current_page(tiff: Image.Image) -> _Page:
    return _Page(tiff.tell(), tiff.size, decoding_bytes(tiff) + conversion_bytes(tiff, tiff.size, None, None))


def _stacked_size(pages: list[_Page]) -> Size:
    return max(page.size[0] for page in pages), sum(page.size[1] + GAP for page in pages) - GAP

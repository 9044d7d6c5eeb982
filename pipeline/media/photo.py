"""Decodes a photo within the decoding budget, and keeps none of its pixels between two reads."""

import math
from contextlib import closing

import numpy as np
from PIL import Image, ImageFile

from pipeline.conversation import Box, MediaInfo
from pipeline.media import budget
from pipeline.media.image_file import (
    ImageData,
    decoding_bytes,
    describe,
    mime_of,
    open_header,
    translate_errors,
)
from pipeline.media.rgb import conversion_bytes, upright_rgb, upright_size
from pipeline.media.source import Frame, Size, is_huge, output_size

JPEG_FORMATS = ("JPEG", "MPO")
JPEG_END = b"\xff\xd9"
COEFFICIENT_BYTES = 2
SMALL_EDGE = 256


class PhotoSource:
    def __init__(self, file: ImageData, name: str, header: Image.Image) -> None:
        self._file, self._name, self._mime = file, name, mime_of(header)
        self._info: MediaInfo | None = None
        self.stored_size = header.size  # before any rotation
        self.times = np.zeros(1)

    @property
    def info(self) -> MediaInfo:
        """This needs one read, because a valid header can hide truncation, and a PNG's EXIF can come last."""
        if self._info is None:
            self.read(0, SMALL_EDGE)
        assert self._info
        return self._info

    def size_at(self, time: float) -> Size:
        return self.info.width, self.info.height

    def read(self, time: float, edge: int | None = None, box: Box | None = None) -> Frame:
        with translate_errors(self._name, describe(self._mime)):
            return Frame(0.0, self._read(edge, box))

    def close(self) -> None:
        pass  # no file stays open

    def _read(self, edge: int | None, box: Box | None) -> Image.Image:
        with closing(self._open(self._file, edge, box)) as header:
            num_bytes = decoding_bytes(header) + conversion_bytes(header, self.stored_size, edge, box)
            if header.info.get("progressive"):  # libjpeg holds all its coefficients, even for a draft
                num_bytes += COEFFICIENT_BYTES * len(header.getbands()) * math.prod(self.stored_size)
        with budget.reserve(num_bytes):
            return self._decode(edge, box)

    def _open(self, file: ImageData, edge: int | None, box: Box | None) -> ImageFile.ImageFile:
        """Open the photo. A huge JPEG is set to decode at the lowest resolution that is enough."""
        image = open_header(file)
        if image.format in JPEG_FORMATS and is_huge(image.size):
            part = box[2:] if box else image.size
            scale = max(output_size(part, edge)) / max(part)
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        return image

    def _decode(self, edge: int | None, box: Box | None) -> Image.Image:
        """Decode as much of the photo as possible.

        Pillow's `LOAD_TRUNCATED_IMAGES` is not used, because it is global and does not report truncation.
        """
        with closing(self._open(self._file, edge, box)) as image:
            try:
                image.load()
            except OSError as error:
                if "truncated" not in str(error) or image.format not in (*JPEG_FORMATS, "PNG"):
                    raise
            else:
                return self._convert(image, edge, box, is_complete=True)
            if image.format == "PNG":
                image.tile = []  # keep the rows that have been decoded already
                return self._convert(image, edge, box, is_complete=False)
        data = self._file if isinstance(self._file, bytes) else self._file.read_bytes()
        with closing(self._open(data + JPEG_END, edge, box)) as image:
            return self._convert(image, edge, box, is_complete=False)

    def _convert(
        self, image: Image.Image, edge: int | None, box: Box | None, is_complete: bool
    ) -> Image.Image:
        stored_size = self.stored_size if image.format in JPEG_FORMATS else None
        result = upright_rgb(image, edge, box, stored_size)
        notices = () if is_complete else (f"{self._name} is cut short; part of the picture is missing.",)
        self._info = MediaInfo("image", *upright_size(image, stored_size), None, self._mime, notices)
        return result

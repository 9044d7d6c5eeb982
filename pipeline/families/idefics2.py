"""Adapts Idefics2. A Perceiver resampler turns an image of any shape into a fixed number of tokens."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from pipeline.conversation import MediaInfo, Message, Shown
from pipeline.engine.prompt import Segment
from pipeline.families.base import Family, PlaceholderPieces, ReadPicture
from pipeline.families.parts import ModelParts
from pipeline.families.tokens import Markup, Piece
from pipeline.settings import Detail

QUARTERS = (2, 2)  # a split photo is five units: its four quarters, and then the whole photo


class Idefics2(Family):
    @staticmethod
    def parts(model: Any) -> ModelParts:
        def vision(pixels: torch.Tensor) -> torch.Tensor:
            return torch.stack(model.model.get_image_features(pixels[:, None]).pooler_output)

        return ModelParts.of(model, vision, unit_edge=None)

    def tiles(self, info: MediaInfo, limit: int, detail: Detail) -> tuple[int, int]:
        wants_split = detail == "exact" or (detail == "balanced" and limit > 4)
        return QUARTERS if wants_split and self._processor.image_processor.do_image_splitting else (1, 1)

    def _placeholder_pieces(self, shown: Shown, read: ReadPicture) -> list[PlaceholderPieces]:
        is_split = shown.tiles != (1, 1)
        count, boundary = len(shown.times) or (5 if is_split else 1), Markup(self._processor.fake_image_token)

        @cache
        def preprocess(index: int) -> Any:
            options = {"do_image_splitting": is_split, "do_pad": False, "return_tensors": None}
            return self._processor.image_processor([[read(shown, index)]], **options)["pixel_values"][0]

        def pixels(index: int) -> np.ndarray:
            return np.asarray(preprocess(0)[index] if is_split else preprocess.__wrapped__(index)[0])

        fill: PlaceholderPieces = [boundary]
        for index in range(count):
            length = self._processor.image_seq_len
            fill += [self._visual(shown, index, length, partial(pixels, index), count=count), boundary]
        return [fill]

    def _segments(self, pieces: list[Piece], messages: Sequence[Message]) -> list[Segment]:
        """Match the processor: adjacent images share a boundary token, and a word after one gets a space."""
        boundary = Markup(self._processor.fake_image_token)
        normalized: list[Piece] = []
        for piece in pieces:
            text = piece.text if isinstance(piece, Markup) else piece
            follows_boundary = normalized[-1:] == [boundary]
            if text == "" or (follows_boundary and piece == boundary):
                continue
            if follows_boundary and isinstance(text, str) and re.match(r"[^\s<]", text):
                normalized.append(" ")
            normalized.append(piece)
        return super()._segments(normalized, messages)

"""Adapts BLIP-2. A Q-Former turns each image into a few query tokens. A video is its frames in order."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pipeline.conversation import Message, Shown
from pipeline.engine.prompt import Segment, VisualSpan
from pipeline.families.base import Family, PlaceholderPieces, ReadPicture
from pipeline.families.parts import ModelParts
from pipeline.families.tokens import Piece

FRAME_POSITIONS = "frame_position_embedding"  # part of the name of a table that video fine-tunes add


class Blip2(Family):
    default_template = "question-answer"
    after_placeholder = ""

    @staticmethod
    def parts(model: Any) -> ModelParts:
        projection, tables = model.language_projection.weight.float().cpu(), {}
        for name, tensor in model.extra_tensors.items():
            table = tensor.float().squeeze()
            if FRAME_POSITIONS not in name or table.ndim != 2 or table.shape[1] not in projection.shape:
                raise ValueError(f"it has a part that BLIP-2 does not, with the weight {name}")
            # A table of the Q-Former's width is meant to be added before the projection. The projection is
            # linear, so the projected table can be added after it instead.
            table = table @ projection.T if table.shape[1] == projection.shape[1] else table
            tables[FRAME_POSITIONS] = table.numpy(force=True)

        def vision(pixels: torch.Tensor) -> torch.Tensor:
            # Avoid `get_image_features`: its mask hides nothing, but it reads the mask's values to find out.
            patches = model.vision_model(pixels).last_hidden_state
            queries = model.query_tokens.expand(pixels.shape[0], -1, -1)
            query_outputs = model.qformer(queries, encoder_hidden_states=patches).last_hidden_state
            return model.language_projection(query_outputs.to(patches.dtype))

        return ModelParts.of(model, vision, model.config.vision_config.image_size, tables=tables)

    def _set_up(self) -> None:
        self._frame_embeddings = self._tables.get(FRAME_POSITIONS, ())
        self.max_frames = len(self._frame_embeddings) or None

    def _placeholder_pieces(self, shown: Shown, read: ReadPicture) -> list[PlaceholderPieces]:
        return [[self._image_span(shown, index, read) for index in range(len(shown.times) or 1)]]

    def _image_span(self, shown: Shown, index: int, read: ReadPicture) -> VisualSpan:
        length, pixels = self._config.num_query_tokens, partial(self._image_pixels, shown, index, read)
        if not (shown.times and self.max_frames):
            return self._visual(shown, index, length, pixels)
        # The frames may have been selected for another model, so there may be more than `max_frames`.
        position = min(index, index * self.max_frames // len(shown.times))
        add = partial(np.add, self._frame_embeddings[position])
        return self._visual(shown, index, length, pixels, f"in place {position}", assemble=add)

    def _segments(self, pieces: list[Piece], messages: Sequence[Message]) -> list[Segment]:
        """Move the first user message's images before all text, even the BOS token, as in training.

        The images of later messages stay where they are.
        """
        first = next((message for message in messages if message.role == "user"), messages[0])
        count = sum(len(shown.times) or 1 for shown in first.media)
        leading = [index for index, piece in enumerate(pieces) if isinstance(piece, VisualSpan)][:count]
        rest = [piece for index, piece in enumerate(pieces) if index not in leading]
        return [*self.tokenizer.segments(pieces[i] for i in leading), *super()._segments(rest, messages)]

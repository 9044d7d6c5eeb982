"""BLIP-2. A Q-Former turns each picture into a few query tokens; a video is its frames' in order."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pipeline.conversation import Message, Shown
from pipeline.engine.prompt import Segment, VisualSpan
from pipeline.families.base import Family, Fill, ReadPicture
from pipeline.families.parts import ModelParts
from pipeline.families.tokens import Piece

FRAME_POSITIONS = "frame_position_embedding"  # in the name of a table that video fine-tunes add


class Blip2(Family):
    default_template = "question-answer"
    after_placeholder = ""

    @staticmethod
    def parts(model: Any) -> ModelParts:
        projection, tables = model.language_projection.weight.float().cpu(), {}
        for name, tensor in model.spare_tensors.items():
            table = tensor.float().squeeze()
            if FRAME_POSITIONS not in name or table.ndim != 2 or table.shape[1] not in projection.shape:
                raise ValueError(f"it has a part that BLIP-2 does not, with the weight {name}")
            # One of the Q-Former's width is added before the projection, which is linear.
            table = table @ projection.T if table.shape[1] == projection.shape[1] else table
            tables[FRAME_POSITIONS] = table.numpy(force=True)

        def vision(pixels: torch.Tensor) -> torch.Tensor:
            # Not `get_image_features`: it masks nothing, but reads its mask's values to learn that.
            patches = model.vision_model(pixels).last_hidden_state
            queries = model.query_tokens.expand(pixels.shape[0], -1, -1)
            answers = model.qformer(queries, encoder_hidden_states=patches).last_hidden_state
            return model.language_projection(answers.to(patches.dtype))

        return ModelParts.of(model, vision, model.config.vision_config.image_size, tables=tables)

    def _set_up(self) -> None:
        self._places = self._tables.get(FRAME_POSITIONS, ())
        self.max_frames = len(self._places) or None

    def _fills(self, shown: Shown, read: ReadPicture) -> list[Fill]:
        return [[self._picture(shown, index, read) for index in range(len(shown.times) or 1)]]

    def _picture(self, shown: Shown, index: int, read: ReadPicture) -> VisualSpan:
        length, pixels = self._config.num_query_tokens, partial(self._image_pixels, shown, index, read)
        if not (shown.times and self.max_frames):
            return self._visual(shown, index, length, pixels)
        place = min(index, index * self.max_frames // len(shown.times))  # another model may have chosen more
        add = partial(np.add, self._places[place])
        return self._visual(shown, index, length, pixels, f"in place {place}", assemble=add)

    def _segments(self, pieces: list[Piece], messages: Sequence[Message]) -> list[Segment]:
        """It was trained with the picture before all text, even the start token. Later ones cannot be."""
        first = next((message for message in messages if message.role == "user"), messages[0])
        count = sum(len(shown.times) or 1 for shown in first.media)
        leading = [index for index, piece in enumerate(pieces) if isinstance(piece, VisualSpan)][:count]
        rest = [piece for index, piece in enumerate(pieces) if index not in leading]
        return [*self.tokenizer.segments(pieces[i] for i in leading), *super()._segments(rest, messages)]

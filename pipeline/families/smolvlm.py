"""SmolVLM2. The unit is one square tile: a video's frame, a piece of a photo, or the photo's overview."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoProcessor
from transformers.video_utils import VideoMetadata

from pipeline.conversation import MediaInfo, Message, Shown
from pipeline.engine.prompt import Prompt, Visual
from pipeline.families.base import ModelParts, ReadPicture
from pipeline.families.tokens import Markup, Piece, PromptTokenizer
from pipeline.settings import Detail

TEXT_SLOT = "\0"  # stands in for each message's text, which the template never sees


class TileEncoder(torch.nn.Module):
    """The tower and the connector. Tiles are never padded, so attention needs no mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = model.vision_model
        self.connector = model.connector

    def forward(
        self, pixels: torch.Tensor
    ) -> torch.Tensor:  # [tiles, 3, edge, edge] -> [tiles, tokens, width]
        embeddings = self.tower.embeddings
        patches = embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
        hidden = self.tower.encoder(inputs_embeds=patches + embeddings.position_embedding.weight)
        return self.connector(self.tower.post_layernorm(hidden.last_hidden_state))


class SmolVLM:
    message_tokens = 8

    def __init__(self, folder: Path, detail: Detail) -> None:
        self._processor = processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self._detail = detail
        self._edge: int = processor.image_processor.max_image_size["longest_edge"]
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self.context: int = config.text_config.max_position_embeddings
        self.tokenizer = PromptTokenizer(processor.tokenizer.backend_tokenizer)
        self.end_tokens = frozenset(
            processor.tokenizer.convert_tokens_to_ids(
                [processor.end_of_utterance_token, processor.tokenizer.eos_token]
            )
        )
        preprocessing = (
            processor.image_processor.to_json_string() + processor.video_processor.to_json_string()
        )
        self._preprocessing = hashlib.sha256(preprocessing.encode()).hexdigest()[:16]

    @staticmethod
    def parts(model: Any) -> ModelParts:
        edge = model.config.vision_config.image_size
        return ModelParts(
            vision=TileEncoder(model.model),
            example_pixels=torch.zeros(3, edge, edge),
            embeddings=model.get_input_embeddings(),
            decoder=model.model.text_model,
            head=model.lm_head,
        )

    def tiles(self, info: MediaInfo, limit: int) -> tuple[int, int]:
        rows, columns = self._own_tiles(info)
        if self._detail == "exact":
            return rows, columns
        # The checkpoint enlarges every photo to its full grid. Take back rows and columns, the most
        # stretched first, until there are pixels for all the tiles. The overview is one more unit.
        most = 1 if self._detail == "fast" else min(info.width * info.height // self._edge**2, limit - 1)
        while rows * columns > max(most, 1):
            if columns == 1 or (rows > 1 and rows / info.height > columns / info.width):
                rows -= 1
            else:
                columns -= 1
        return min(rows, math.ceil(info.height / self._edge)), min(
            columns, math.ceil(info.width / self._edge)
        )

    def text_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text))

    def media_tokens(self, shown: Shown) -> int:
        around = self._text_around_units(shown)
        markup = sum(len(segment) for text in around for segment in self.tokenizer.segments([Markup(text)]))
        return markup + (len(around) - 1) * int(self._processor.image_seq_len)

    def layout(self, messages: Sequence[Message], read: ReadPicture) -> Prompt:
        conversation = [
            {
                "role": message.role,
                "content": [
                    *({"type": shown.upload.info.kind} for shown in message.media),
                    {"type": "text", "text": TEXT_SLOT},
                ],
            }
            for message in messages
        ]
        template = self._processor.apply_chat_template(conversation, add_generation_prompt=True)
        slots = (TEXT_SLOT, self._processor.image_token, self._processor.video_token)
        between = iter(re.split("|".join(map(re.escape, slots)), template))

        pieces: list[Piece] = []
        for message in messages:
            for shown in message.media:
                pieces += [Markup(next(between)), *self._media_pieces(shown, read)]
            if self.tokenizer.spells(message.token_ids, message.text):
                # The model went on from "Assistant:", so the space is among its own tokens.
                pieces += [Markup(next(between).removesuffix(" ")), message.token_ids]
            else:
                pieces += [Markup(next(between)), message.text]
        (generation_prompt,) = between
        segments = self.tokenizer.segments([*pieces, Markup(generation_prompt)])
        return Prompt(segments, np.arange(sum(map(len, segments)))[None])

    def _own_tiles(self, info: MediaInfo) -> tuple[int, int]:
        _, rows, columns = self._processor.image_processor.get_number_of_image_patches(
            info.height, info.width
        )
        return max(rows, 1), max(columns, 1)

    def _text_around_units(self, shown: Shown) -> list[str]:
        processor = self._processor
        if shown.times:
            # At one frame a second, a frame's index is its time.
            metadata = VideoMetadata(
                len(shown.times), fps=1, duration=shown.upload.info.duration, frames_indices=list(shown.times)
            )
            text = processor.replace_video_token({"video_metadata": [metadata]}, 0)
        else:
            rows, columns = (0, 0) if shown.tiles == (1, 1) else shown.tiles
            text = processor.replace_image_token({"rows": [[rows]], "cols": [[columns]]}, 0)
        return list(text.split(processor.image_token * processor.image_seq_len))

    def _media_pieces(self, shown: Shown, read: ReadPicture) -> Iterator[Piece]:
        *before, last = self._text_around_units(shown)
        tiles = lru_cache(1)(partial(self._tile_pixels, shown, read))  # all are cut at once
        for index, text in enumerate(before):
            pixels: Callable[[], np.ndarray]
            if shown.times:
                time = shown.times[index]
                variant = f"decord's frame {shown.indices[index]}" if shown.indices else f"frame at {time}"
                pixels = partial(self._frame_pixels, shown, index, read)
            else:
                time = None
                variant, pixels = f"tile {index} of {shown.tiles}", partial(lambda i: tiles()[i], index)
            yield Markup(text)
            yield Visual(
                sha256=shown.upload.sha256,
                variant=f"{variant}, {self._preprocessing}",
                length=self._processor.image_seq_len,
                pixels=pixels,
                name=shown.upload.name,
                number=index + 1,
                count=len(before),
                time=time,
            )
        yield Markup(last)

    def _frame_pixels(self, shown: Shown, index: int, read: ReadPicture) -> np.ndarray:
        video = np.array(read(shown, index))[None]
        inputs = self._processor.video_processor(
            [video], do_sample_frames=False, input_data_format="channels_last", return_tensors="pt"
        )
        return np.asarray(inputs["pixel_values"][0, 0])

    def _tile_pixels(self, shown: Shown, read: ReadPicture) -> np.ndarray:
        """[tiles and the overview, 3, edge, edge]. The grid alone decides the pixels, whatever the detail."""
        image, (rows, columns) = read(shown, 0), shown.tiles
        options = {}
        if shown.tiles != self._own_tiles(shown.upload.info):
            image = image.resize(
                (columns * self._edge, rows * self._edge), self._processor.image_processor.resample
            )
            options = {"do_resize": False}
        return np.asarray(
            self._processor.image_processor([image], return_tensors="pt", **options)["pixel_values"][0]
        )

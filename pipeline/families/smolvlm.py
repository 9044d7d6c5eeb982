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

from pipeline.conversation import MediaInfo, Message, Shown
from pipeline.engine.prompt import Prompt, Visual
from pipeline.families.base import ModelParts, ReadPicture
from pipeline.families.smolvlm_vision import PatchwiseEncoder, TileEncoder
from pipeline.families.tokens import Markup, Piece, PromptTokenizer
from pipeline.settings import Detail

TEXT_SLOT = "\0"  # stands in for each message's text, which the template never sees
FRAME_SCALES = {"balanced": 6 / 8, "fast": 5 / 8}  # of a tile's side
PLAIN_PHOTO_TILES = 4  # the most for a photo without print
LEGIBLE = 14  # pixels of height for a small letter; at 8 the model already misreads digits


class SmolVLM:
    message_tokens = 8

    def __init__(self, folder: Path, detail: Detail) -> None:
        from transformers import AutoConfig, AutoProcessor  # seconds, which a back end can use meanwhile

        self._processor = processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self._detail = detail
        self._edge: int = processor.image_processor.max_image_size["longest_edge"]
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self.context: int = config.text_config.max_position_embeddings
        self.patch_size: int = config.vision_config.patch_size
        self.token_edge: int = self.patch_size * config.scale_factor
        self.frame_edge = round(FRAME_SCALES.get(detail, 0) * self._edge / self.token_edge) * self.token_edge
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
        config, vision = model.config.vision_config, TileEncoder(model.model)
        edge, patches = config.image_size, (config.image_size // config.patch_size) ** 2
        kept = [torch.zeros(patches, config.hidden_size) for _ in range(2 * config.num_hidden_layers + 1)]
        return ModelParts(
            vision=vision,
            patchwise=PatchwiseEncoder(vision),
            patchwise_example=(torch.zeros(3, edge, edge), torch.arange(3), kept),
            embeddings=model.get_input_embeddings(),
            decoder=model.model.text_model,
            head=model.lm_head,
        )

    def tiles(self, info: MediaInfo, limit: int) -> tuple[int, int]:
        rows, columns = self._own_tiles(info)
        if self._detail == "exact":
            return rows, columns
        if self._detail == "fast":
            return 1, 1
        # The checkpoint enlarges every photo to its full grid. That is only worth it for small print.
        most = min(info.width * info.height // self._edge**2, PLAIN_PHOTO_TILES)
        scale = 1.0
        if info.letter_height:
            needed = LEGIBLE / (info.letter_height * max(info.width, info.height))
            most = max(most, math.prod(self._covering(info, needed)))
            scale = max(needed, scale)
        # Take back rows and columns, the most stretched first. The overview is one more unit.
        while rows * columns > max(min(most, limit - 1), 1):
            if columns == 1 or (rows > 1 and rows / info.height > columns / info.width):
                rows -= 1
            else:
                columns -= 1
        most_rows, most_columns = self._covering(info, scale)
        return min(rows, most_rows), min(columns, most_columns)

    def text_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text))

    def media_tokens(self, shown: Shown) -> int:
        around = self._text_around_units(shown)
        markup = sum(len(segment) for text in around for segment in self.tokenizer.segments([Markup(text)]))
        return markup + (len(around) - 1) * self._unit_tokens(shown)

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

    def _covering(self, info: MediaInfo, scale: float) -> tuple[int, int]:
        return math.ceil(info.height * scale / self._edge), math.ceil(info.width * scale / self._edge)

    def _unit_tokens(self, shown: Shown) -> int:
        return round(shown.edge / self.token_edge) ** 2 or int(self._processor.image_seq_len)

    def _text_around_units(self, shown: Shown) -> list[str]:
        from transformers.video_utils import VideoMetadata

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
        previous: Visual | None = None
        for index, text in enumerate(before):
            pixels: Callable[[], np.ndarray]
            if shown.times:
                time = shown.times[index]
                variant = f"decord's frame {shown.indices[index]}" if shown.indices else f"frame at {time}"
                if shown.edge:
                    earlier = hashlib.sha256(previous.variant.encode()).hexdigest()[:32] if previous else None
                    variant += f", reduced to {shown.edge}, after {earlier}"
                pixels = partial(self._frame_pixels, shown, index, read)
            else:
                time = None
                variant, pixels = f"tile {index} of {shown.tiles}", partial(lambda i: tiles()[i], index)
            visual = Visual(
                sha256=shown.upload.sha256,
                variant=f"{variant}, {self._preprocessing}",
                length=self._unit_tokens(shown),
                pixels=pixels,
                name=shown.upload.name,
                number=index + 1,
                count=len(before),
                time=time,
                previous=previous,
                is_followed=bool(shown.edge) and index + 1 < len(before),
            )
            yield from (Markup(text), visual)
            previous = visual if shown.edge else None
        yield Markup(last)

    def _frame_pixels(self, shown: Shown, index: int, read: ReadPicture) -> np.ndarray:
        image, processor = read(shown, index), self._processor.video_processor
        if shown.edge:
            edge = round(shown.edge / self.token_edge) * self.token_edge  # another model may have chosen it
            scaled = np.asarray(image.resize((edge, edge), processor.resample)) * processor.rescale_factor
            normalized = (scaled - processor.image_mean) / processor.image_std
            return np.ascontiguousarray(normalized.transpose(2, 0, 1), np.float32)
        video = np.array(image)[None]
        inputs = processor(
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

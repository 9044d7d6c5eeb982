"""What every family shares: the checkpoint's processor, and a prompt laid out by its chat template."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.conversation import MediaInfo, Message, Shown
from pipeline.engine.detokenizer import Detokenizer, IncrementalDetokenizer
from pipeline.engine.prompt import Prompt, Segment, VisualSpan
from pipeline.errors import FrametalkError
from pipeline.families.chat_template import ChatTemplate, Preset
from pipeline.families.parts import ModelParts
from pipeline.families.tokens import Markup, Piece, PromptTokenizer, read_end_tokens
from pipeline.settings import Detail

ReadPicture = Callable[[Shown, int], Image.Image]  # a video's frame by its place among those shown
Fill = list[Piece]  # what takes the place of one of the template's placeholders

# Those whose attention the back ends are known to reproduce.
DECODERS = {"llama", "mistral", "gemma", "qwen2", "opt", "qwen2_5_vl_text", "qwen3_vl_text"}


class Family(ABC):
    """An adapter gives `parts` and `_fills`, and overrides whatever else is particular to it."""

    message_tokens = 16  # at most what the template adds to a message
    placeholder_tokens = 2  # and to a placeholder
    max_frames: int | None = None
    takes_videos = False  # otherwise a video is its frames, each with an image's placeholder
    default_template = "user-assistant"
    after_placeholder = "\n"  # where the template does not say

    def __init__(
        self,
        folder: Path,
        template: Preset | str | None = None,
        tables: Mapping[str, np.ndarray] | None = None,
        reduces_frames: bool = True,
    ) -> None:
        """`folder` has the checkpoint's config and processor; it need not have the weights.

        `reduces_frames` is off for a vision encoder that takes one size only.
        """
        from transformers import AutoConfig, AutoProcessor  # seconds, which a back end can use meanwhile

        self._processor = processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self._config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self._tables, self._reduces_frames = tables or {}, reduces_frames
        self.tokenizer = PromptTokenizer(processor.tokenizer.backend_tokenizer)
        self._set_up()

        placeholders = {kind: self._placeholder(kind) for kind in ("image", "video")[: 1 + self.takes_videos]}
        self._kinds = {text: kind for kind, text in placeholders.items()}
        self._split = re.compile(f"(\0\\d+\0|{'|'.join(map(re.escape, self._kinds))})").split
        self.template = ChatTemplate(
            processor, template, placeholders, self.default_template, self.after_placeholder
        )
        self.end_tokens = read_end_tokens(folder, processor.tokenizer) | self.template.end_tokens
        processors = (getattr(processor, f"{kind}_processor", None) for kind in ("image", "video"))
        preprocessing = "".join(each.to_json_string() for each in processors if each)
        self._preprocessing = hashlib.sha256(preprocessing.encode()).hexdigest()[:16]

    @staticmethod
    def unsupported_part(config: dict[str, Any]) -> str | None:
        """The part of such a checkpoint that it has no way to run, if any."""
        decoder = config.get("text_config", {}).get("model_type", "llama")
        return None if decoder in DECODERS else f"its decoder is {decoder}"

    @staticmethod
    @abstractmethod
    def parts(model: Any) -> ModelParts: ...

    def frame_edge(self, detail: Detail) -> int:
        return 0

    def tiles(self, info: MediaInfo, limit: int, detail: Detail) -> tuple[int, int]:
        return 1, 1

    def detokenizer(self) -> Detokenizer:
        return IncrementalDetokenizer(self.tokenizer.backend)

    def text_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text))

    def media_tokens(self, shown: Shown) -> int:
        return sum(
            self.placeholder_tokens + sum(map(len, self.tokenizer.segments(fill)))
            for fill in self._fills(shown, unread)
        )

    def layout(self, messages: Sequence[Message], read: ReadPicture) -> Prompt:
        """The prompt for the next answer. It reads no picture; its visual spans do, on demand."""
        fills: dict[str, deque[Fill]] = {"image": deque(), "video": deque()}
        conversation = []
        for index, message in enumerate(messages):
            parts = []
            for shown in message.media:
                kind = "video" if shown.times and self.takes_videos else "image"
                fills[kind] += (own := self._fills(shown, read))
                parts += [{"type": kind}] * len(own)
            # The template never sees a message's text, so none of that can pass for markup.
            parts.append({"type": "text", "text": f"\0{index}\0"})
            conversation.append({"role": message.role, "content": parts})

        *marked, generation_prompt = self._split(self.template.render(conversation))
        for text, kind in self._kinds.items():
            if marked[1::2].count(text) != len(fills[kind]):
                raise FrametalkError(f"The chat template does not write {text} once for each {kind}.")

        pieces: list[Piece] = []
        for markup, slot in zip(marked[::2], marked[1::2], strict=True):
            if slot in self._kinds:
                pieces += [Markup(markup), *fills[self._kinds[slot]].popleft()]
                continue
            message = messages[int(slot.strip("\0"))]
            if self.tokenizer.decodes_to(message.token_ids, message.text):
                # A model that went on from "Assistant:" has the space among its own tokens.
                markup = markup if generation_prompt.endswith(" ") else markup.removesuffix(" ")
                pieces += [Markup(markup), message.token_ids]
            else:
                pieces += [Markup(markup), message.text]
        segments = self._segments([*pieces, Markup(generation_prompt)], messages)
        return Prompt(segments, self._positions(segments))

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt's own tokens as text, with a label in the place of each visual span."""
        return "".join(
            f"[{len(segment)} visual tokens]"
            if isinstance(segment, VisualSpan)
            else self.tokenizer.backend.decode(list(segment), skip_special_tokens=False)
            for segment in self.layout(messages, unread).segments
        )

    def _set_up(self) -> None:  # noqa: B027  # most have nothing to do
        """Read what it needs from the processor and the config."""

    def _placeholder(self, kind: str) -> str:
        return str(getattr(self._processor, f"{kind}_token"))

    @abstractmethod
    def _fills(self, shown: Shown, read: ReadPicture) -> list[Fill]:
        """One for each placeholder that the file gets."""

    def _segments(self, pieces: list[Piece], messages: Sequence[Message]) -> list[Segment]:
        return self.tokenizer.started(self.tokenizer.segments(pieces))

    def _positions(self, segments: Sequence[Segment]) -> np.ndarray:
        return np.arange(sum(map(len, segments)))[None]

    def _visual(
        self,
        shown: Shown,
        index: int,
        length: int,
        pixels: Callable[[], np.ndarray],
        how: str = "",
        count: int = 0,
        **more: Any,
    ) -> VisualSpan:
        """A frame, or one of a photo's `count` units. `how` is whatever else decides its embeddings."""
        which = frame_name(shown, index) if shown.times else f"tile {index} of {shown.tiles}"
        return VisualSpan(
            sha256=shown.upload.sha256,
            variant=", ".join(filter(None, [which, how, self._preprocessing])),
            length=length,
            pixels=pixels,
            name=shown.upload.name,
            number=index + 1,
            count=count or len(shown.times) or 1,
            time=shown.times[index] if shown.times else None,
            **more,
        )

    def _image_pixels(self, shown: Shown, index: int, read: ReadPicture, **options: Any) -> np.ndarray:
        """A photo or a frame as the processor takes an image, less the batch's axis."""
        inputs = self._processor.image_processor([read(shown, index)], return_tensors="pt", **options)
        return np.asarray(next(inputs[name] for name in inputs if name.startswith("pixel_values"))[0])

    def _frame_pixels(self, shown: Shown, index: int, read: ReadPicture) -> np.ndarray:
        """[3, height, width], as the processor takes a video's frame."""
        processor, video = self._processor.video_processor, np.array(read(shown, index))[None]
        inputs = processor(
            [video], do_sample_frames=False, input_data_format="channels_last", return_tensors="pt"
        )
        return np.asarray(inputs[processor.model_input_names[0]][0, 0])


def frame_name(shown: Shown, index: int) -> str:
    return f"decord's frame {shown.indices[index]}" if shown.indices else f"frame at {shown.times[index]}"


def unread(shown: Shown, index: int) -> Image.Image:
    raise AssertionError("this prompt was laid out without its pictures")

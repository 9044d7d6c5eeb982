"""A conversation to a model's inputs, through the checkpoint's own processor and chat template."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from transformers.video_utils import VideoMetadata

from pipeline.conversation import MediaInfo, Message, Shown
from pipeline.engine.detokenizer import Detokenizer, FallbackDetokenizer
from pipeline.errors import FrametalkError, error_summary
from pipeline.families.chat_template import ChatTemplate, Preset
from pipeline.families.tokens import read_end_tokens
from pipeline.settings import Detail

ReadPictures = Callable[[Shown], list[Image.Image]]  # a video's frames, or the one photo

ZERO_WIDTH_SPACE = "\u200b"
MEASURING_EDGE = 4096


class Prompter:
    """It knows nothing of the family, so it learns what media cost by processing blank ones."""

    message_tokens = 16
    max_frames: int | None = None

    def __init__(self, processor: Any, name: str, template: Preset | str | None, folder: Path) -> None:
        if not hasattr(processor, "image_processor"):
            raise FrametalkError(f"Cannot run {name}: it has no processor for images.")
        self._processor = processor
        self._lock = threading.RLock()  # a tokenizer is reconfigured by each call
        self._costs: dict[tuple[int, int, int], int] = {}
        placeholders = {kind: str(getattr(processor, f"{kind}_token", "")) for kind in ("image", "video")}
        added = processor.tokenizer.added_tokens_decoder.values()
        markup = {token.content for token in added if token.special} | set(placeholders.values())
        self._markup = re.compile("|".join(re.escape(text) for text in markup if len(text) > 1) or "(?!)")
        if hasattr(processor, "num_query_tokens"):  # BLIP's processors add the placeholders themselves
            placeholders = {"image": "", "video": ""}
        self.template = ChatTemplate(processor, template, placeholders)
        self.end_tokens = read_end_tokens(folder, processor.tokenizer) | self.template.end_tokens

    def inputs(self, messages: Sequence[Message], read: ReadPictures) -> Any:
        media = [shown for message in messages for shown in message.media]
        as_videos = self._takes_videos(media)
        options: dict[str, Any] = {}
        if videos := [shown for shown in media if as_videos and shown.times]:
            metadata = list(map(_metadata, videos))
            options |= {"videos": list(map(read, videos)), "video_metadata": metadata}
            options["do_sample_frames"] = False
        if images := [image for shown in media if shown not in videos for image in read(shown)]:
            options["images"] = [images]
            if len(images) > len(media) and hasattr(self._processor.image_processor, "do_image_splitting"):
                options["do_image_splitting"] = False  # or each frame would be cut into tiles
        return self._process(self.render(messages), options)

    def render(self, messages: Sequence[Message]) -> str:
        as_videos = self._takes_videos([shown for message in messages for shown in message.media])
        conversation = []
        for message in messages:
            content = []
            for shown in message.media:
                content += (
                    [{"type": "video"}] if as_videos and shown.times else [{"type": "image"}] * _count(shown)
                )
            content.append({"type": "text", "text": self._defused(message.text)})
            conversation.append({"role": message.role, "content": content})
        return self.template.render(conversation)

    def detokenizer(self) -> Detokenizer:
        def decode(token_ids: list[int]) -> str:
            with self._lock:
                return str(self._processor.tokenizer.decode(token_ids, skip_special_tokens=True))

        return FallbackDetokenizer(decode)

    def frame_edge(self, detail: Detail) -> int:
        return 0  # the processor gets whole frames

    def tiles(self, info: MediaInfo, limit: int, detail: Detail) -> tuple[int, int]:
        return 1, 1  # the processor gets the whole photo, and cuts it as it likes

    def text_tokens(self, text: str) -> int:
        with self._lock:
            return len(self._processor.tokenizer.encode(self._defused(text), add_special_tokens=False))

    def media_tokens(self, shown: Shown) -> int:
        if not shown.times:
            return self._measure(shown, frames=0)
        # Some models take frames in pairs.
        two, four = self._measure(shown, frames=2), self._measure(shown, frames=4)
        return two + (four - two) * ((len(shown.times) - 1) // 2)

    def _measure(self, shown: Shown, frames: int) -> int:
        info = shown.upload.info
        key = (info.width, info.height, frames)
        if key not in self._costs:
            scale = min(MEASURING_EDGE / max(info.width, info.height), 1)
            blank = Image.new("RGB", (max(int(info.width * scale), 1), max(int(info.height * scale), 1)))
            shown = replace(shown, times=(info.duration or 0,) * frames)
            inputs = self.inputs([Message("user", "", (shown,))], lambda shown: [blank] * _count(shown))
            self._costs[key] = inputs["input_ids"].shape[1]
        return self._costs[key]

    def _takes_videos(self, media: Sequence[Shown]) -> bool:
        """If not, a video goes in as its frames."""
        if not hasattr(self._processor, "video_processor"):
            return False
        # Where both kinds of pixels have one name, the videos' would replace the photos'.
        collide = "pixel_values" in self._processor.video_processor.model_input_names
        return not collide or all(shown.times for shown in media)

    def _defused(self, text: str) -> str:
        """The processor tokenizes the prompt as one string, so typed markup must not look like markup."""
        return self._markup.sub(lambda found: ZERO_WIDTH_SPACE.join((found[0][0], found[0][1:])), text)

    def _process(self, text: str, options: dict[str, Any]) -> Any:
        processor = self._processor
        try:
            with self._lock:
                has_start = processor.tokenizer.bos_token and text.startswith(processor.tokenizer.bos_token)
                return processor(text=text, add_special_tokens=not has_start, return_tensors="pt", **options)
        except Exception as error:
            raise FrametalkError(
                f"The model's processor cannot take this chat: {error_summary(error)}."
            ) from error


def _count(shown: Shown) -> int:
    return len(shown.times) or 1


def _metadata(shown: Shown) -> Any:
    """At a thousand frames a second, a frame's index is its time."""
    duration = shown.upload.info.duration or 0
    indices = [round(time * 1000) for time in shown.labels]
    return VideoMetadata(max(round(duration * 1000), 1), fps=1000, duration=duration, frames_indices=indices)

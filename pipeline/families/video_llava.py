"""Adapts Video-LLaVA, which is LLaVA-1.5 with a second vision encoder for video frames."""

from functools import partial
from typing import Any

from pipeline.conversation import Shown
from pipeline.families.base import PlaceholderPieces, ReadPicture
from pipeline.families.llava import Llava
from pipeline.families.parts import ModelParts


class VideoLlava(Llava):
    takes_videos = True
    max_frames = 8  # the number of frames that it was trained on

    @staticmethod
    def parts(model: Any) -> ModelParts:
        return ModelParts.of(
            model,
            lambda pixels: model.model.get_image_features(pixels).pooler_output,
            model.config.vision_config.image_size,
            frame_vision=lambda pixels: model.model.get_video_features(pixels[None]).pooler_output,
        )

    def _placeholder_pieces(self, shown: Shown, read: ReadPicture) -> list[PlaceholderPieces]:
        if not shown.times:
            return super()._placeholder_pieces(shown, read)
        pixels = [partial(self._frame_pixels, shown, index, read) for index in range(len(shown.times))]
        return [[self._visual(shown, index, self._tower_tokens, each) for index, each in enumerate(pixels)]]

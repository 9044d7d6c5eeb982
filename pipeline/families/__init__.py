"""Adapters for the model families that the engine runs.

A family is a vision-language architecture with its prompt format. It is recognized by the `model_type` in a
checkpoint's config, never by the checkpoint's name.
"""

from typing import Any

from pipeline.errors import FrametalkError
from pipeline.families.base import Family
from pipeline.families.blip2 import Blip2
from pipeline.families.idefics2 import Idefics2
from pipeline.families.llava import Llava
from pipeline.families.onevision import OneVision
from pipeline.families.qwen import Qwen3VL, Qwen25VL
from pipeline.families.smolvlm import Idefics3, SmolVLM
from pipeline.families.video_llava import VideoLlava

FAMILIES: dict[str, type[Family]] = {
    "blip-2": Blip2,
    "idefics2": Idefics2,
    "idefics3": Idefics3,
    "llava": Llava,
    "llava_onevision": OneVision,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
    "smolvlm": SmolVLM,
    "video_llava": VideoLlava,
}


def unsupported_reason(config: dict[str, Any]) -> str | None:
    """Return why the engine cannot run a checkpoint with this config, or None if it can."""
    model_type = str(config.get("model_type"))
    return (
        FAMILIES[model_type].unsupported_part(config)
        if model_type in FAMILIES
        else f"its model type is {model_type}"
    )


def family_for(config: dict[str, Any], name: str) -> type[Family]:
    if cause := unsupported_reason(config):
        raise FrametalkError(
            f"Cannot run {name} on this back end: {cause}, which has no adapter; try --backend plain."
        )
    return FAMILIES[config["model_type"]]

"""One small adapter per model family, recognised by the checkpoint's config and never by its name."""

from typing import Any

from pipeline.errors import FrametalkError
from pipeline.families.base import Family
from pipeline.families.smolvlm import SmolVLM

FAMILIES: dict[str, type[Family]] = {"smolvlm": SmolVLM}


def family_for(config: dict[str, Any], name: str) -> type[Family]:
    model_type = str(config.get("model_type"))
    if model_type not in FAMILIES:
        raise FrametalkError(
            f"Cannot run {name} on this back end: its model type is {model_type}, which has no adapter; "
            "try --backend plain."
        )
    return FAMILIES[model_type]

"""What this machine could do at best, from its arithmetic and its memory."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def measure() -> tuple[float, float]:
    """Float32 operations a second in a matrix product, and bytes a second read from memory."""
    square, wide = np.ones((2048, 2048), np.float32), np.ones((2**16, 2**12), np.float32)
    return 2 * len(square) ** 3 / _best(lambda: square @ square), wide.nbytes / _best(lambda: wide @ wide[0])


def work(model_name: str, frames: int, prompt_tokens: int) -> tuple[float, float]:
    """The operations up to an `exact` first token, and the bytes of int8 weights that each token reads."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(model_name))
    tower, decoder = model.model.vision_model, model.model.text_model
    patches = (tower.config.image_size // tower.config.patch_size) ** 2
    watching = frames * _operations(tower.encoder.layers, tower.config, patches, patches)
    reading = _operations(decoder.layers, decoder.config, prompt_tokens, prompt_tokens / 2)
    return watching + reading, _weights(decoder.layers) + _weights(model.lm_head)


def _operations(layers: Any, config: Any, tokens: int, attended: float) -> float:
    return float(tokens * (2 * _weights(layers) + 4 * attended * config.hidden_size * len(layers)))


def _weights(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _best(function: Callable[[], object]) -> float:
    def seconds() -> float:
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    return min(seconds() for _ in range(10))

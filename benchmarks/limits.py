"""Estimates this machine's roofline: the limits that its compute and memory bandwidth put on speed."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def measure() -> tuple[float, float]:
    """Return (float32 FLOP/s in a matrix product, bytes per second read from memory)."""
    square, wide = np.ones((2048, 2048), np.float32), np.ones((2**16, 2**12), np.float32)
    return 2 * len(square) ** 3 / _best_seconds(lambda: square @ square), wide.nbytes / _best_seconds(
        lambda: wide @ wide[0]
    )


def work(model_name: str, frames: int, prompt_tokens: int) -> tuple[float, float]:
    """Return (the FLOPs to the first token at `exact` detail, the bytes of int8 weights read per token)."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(model_name))
    vision, decoder = model.model.vision_model, model.model.text_model
    patches = (vision.config.image_size // vision.config.patch_size) ** 2
    encode_operations = frames * _operations(vision.encoder.layers, vision.config, patches, patches)
    prefill_operations = _operations(decoder.layers, decoder.config, prompt_tokens, prompt_tokens / 2)
    return encode_operations + prefill_operations, _parameter_count(decoder.layers) + _parameter_count(
        model.lm_head
    )


def _operations(layers: Any, config: Any, tokens: int, attended: float) -> float:
    return float(tokens * (2 * _parameter_count(layers) + 4 * attended * config.hidden_size * len(layers)))


def _parameter_count(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _best_seconds(function: Callable[[], object]) -> float:
    def seconds() -> float:
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    return min(seconds() for _ in range(10))

"""Helpers for the layers of a transformers model."""

from collections.abc import Callable
from typing import Any

import torch


def before_each_layer(model: torch.nn.Module, call: Callable[[], None]) -> None:
    """`call` may wait, or raise to leave the pass. On a CPU a whole pass can take half a minute."""
    for stack in model.modules():
        if isinstance(stack, torch.nn.ModuleList):
            for layer in stack:
                layer.register_forward_pre_hook(lambda *arguments: call())


def quantized_layers(model: torch.nn.Module) -> dict[str, Any]:
    return {name: m for name, m in model.named_modules() if type(m).__module__.startswith("bitsandbytes.")}


def quantize_rows_alone(model: torch.nn.Module) -> None:
    """Stop int8 layers from keeping a batch's outlier columns in 16 bits.

    With those, one chat's answer would depend on the others in its step, and no graph could hold the step.
    """
    for layer in quantized_layers(model).values():
        if hasattr(layer, "state"):
            layer.state.threshold = 0.0


def kv_shape(config: Any) -> tuple[int, int, int]:
    """A decoder's layers, key heads, and their width."""
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return config.num_hidden_layers, getattr(config, "num_key_value_heads", None) or heads, width

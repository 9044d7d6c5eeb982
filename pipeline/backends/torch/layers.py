"""A way into a model's forward pass."""

from collections.abc import Callable

import torch


def before_each_layer(model: torch.nn.Module, call: Callable[[], None]) -> None:
    """`call` may wait, or raise to leave the pass. On a CPU a whole pass can take half a minute."""
    for stack in model.modules():
        if isinstance(stack, torch.nn.ModuleList):
            for layer in stack:
                layer.register_forward_pre_hook(lambda *arguments: call())

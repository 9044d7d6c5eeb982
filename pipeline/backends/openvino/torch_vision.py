"""Saves and loads a vision encoder that stays on PyTorch.

Its weights are stored beside the graphs, so that loading it does not need the original checkpoint.
"""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from accelerate import init_empty_weights
from transformers import AutoConfig, AutoModelForImageTextToText

from pipeline.backends.openvino import TORCH_VISION

SPARE_PREFIX = "spare "  # marks checkpoint tensors that transformers has no place for


def outside_decoder(model: Any) -> dict[str, torch.nn.Parameter]:
    """Return the parameters that belong to neither the decoder nor the LM head, by name."""
    inside = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight not in inside}


def save_without_decoder(model: Any, folder: Path) -> None:
    tensors = outside_decoder(model) | {
        SPARE_PREFIX + name: tensor for name, tensor in model.extra_tensors.items()
    }
    (folder / TORCH_VISION).write_bytes(safetensors.torch.save(tensors))


def load_without_decoder(folder: Path) -> Any:
    """Return the whole model in float32, with the decoder's weights left on the meta device."""
    with init_empty_weights():  # buffers are not in the file, and are still initialized
        model = AutoModelForImageTextToText.from_config(
            AutoConfig.from_pretrained(folder), dtype=torch.float32
        )
    tensors = safetensors.torch.load_file(folder / TORCH_VISION)
    model.load_state_dict(
        {name: tensors.pop(name) for name in outside_decoder(model)}, strict=False, assign=True
    )
    model.extra_tensors = {name.removeprefix(SPARE_PREFIX): tensor for name, tensor in tensors.items()}
    return model.eval().requires_grad_(False)

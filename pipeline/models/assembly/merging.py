"""Applies delta weights and LoRAs to a base model's tensors. Sums are computed in float32."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pipeline.models.assembly.tensors import Tensors, canonical_name

ReadTensor = Callable[[], torch.Tensor]

LORA_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
# With these PEFT options, an adapter cannot be merged by adding it to the base weights.
UNSUPPORTED_OPTIONS = ("target_parameters", "layer_replication", "alora_invocation_tokens", "use_qalora")


def with_delta(base: Tensors, delta: Tensors) -> Tensors:
    """Add the delta to the base. What the base lacks, such as a projector or new token rows, is copied."""
    names, merged = {canonical_name(name): name for name in base}, dict(base)
    if not names.keys() & map(canonical_name, delta):
        raise ValueError("the delta has no weight in common with the model")
    for name, read in delta.items():
        base_name = names.get(canonical_name(name))
        merged[base_name or name] = partial(_add_delta, name, base[base_name], read) if base_name else read
    return merged


def with_lora(base: Tensors, adapter: Tensors, config: dict[str, Any]) -> Tensors:
    """Merge a LoRA into the base. The adapter's other tensors were fully trained, and replace the base's."""
    if config.get("peft_type") != "LORA":
        raise ValueError(f"the adapter is {config.get('peft_type')}, and only LoRA is supported")
    if option := next(filter(config.get, UNSUPPORTED_OPTIONS), None):
        raise ValueError(f"the adapter uses {option}, which is unsupported")
    if re.match("pissa|olora|corda|loftq|lora_ga", str(init_method := config.get("init_lora_weights"))):
        raise ValueError(
            f"the adapter was begun with {init_method}, which alters the base; save it as a plain LoRA"
        )

    names, merged = {canonical_name(name): name for name in base}, dict(base)
    factors: dict[str, Tensors] = defaultdict(dict)
    for name, read in adapter.items():
        if match := LORA_PART.fullmatch(name):
            factors[match[1]][match[2]] = read
        elif "lora_" in name or "trainable_tokens" in name:
            raise ValueError(f"the adapter's weight {name} is of an unsupported kind")
        else:
            merged[names.setdefault(canonical_name(name), name.removeprefix("base_model.model."))] = read
    for module, parts in factors.items():
        weight_name = f"{canonical_name(module)}.weight"
        if (base_name := names.get(weight_name)) is None:
            raise ValueError(f"the adapter is for another model: this one stores no {weight_name}")
        merged[base_name] = partial(_merge_lora, module, merged[base_name], parts, config)
    return merged


def _add_delta(name: str, base: ReadTensor, delta: ReadTensor) -> torch.Tensor:
    weight, change = base(), delta()
    if weight.shape[1:] != change.shape[1:] or weight.shape[:1] > change.shape[:1]:
        raise ValueError(f"the delta is for another model: its {name} has the shape {list(change.shape)}")
    total = change.to(torch.float32, copy=True)
    total[tuple(map(slice, weight.shape))] += weight
    return total.to(weight.dtype)


def _merge_lora(module: str, base: ReadTensor, parts: Tensors, config: dict[str, Any]) -> torch.Tensor:
    is_embedding = "embedding_A" in parts
    prefix = "embedding_" if is_embedding else ""
    down, up = (parts[prefix + letter]().float().flatten(1) for letter in "AB")
    weight = base()
    alphas = (config.get("alpha_pattern") or {}).items()
    module_path = module.removeprefix("base_model.model.")
    alpha = next(
        (value for key, value in alphas if re.fullmatch(rf"(.*\.)?({key})", module_path)),
        config["lora_alpha"],
    )
    change = alpha / (math.sqrt(len(down)) if config.get("use_rslora") else len(down)) * up @ down

    is_transposed = is_embedding or config.get("fan_in_fan_out")
    total = (weight.T if is_transposed else weight.flatten(1)).float()  # [outputs, inputs]
    if total.shape != change.shape:
        raise ValueError(
            f"the adapter is for another model: it has {list(change.shape)} for {canonical_name(module)}"
        )
    total = total + change
    if "magnitude_vector" in parts:  # DoRA
        total *= parts["magnitude_vector"]().reshape(-1, 1) / total.norm(dim=1, keepdim=True)
    return (total.T if is_transposed else total.view_as(weight)).to(weight.dtype)

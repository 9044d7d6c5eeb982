"""Delta weights and LoRAs, applied to a base's tensors. Sums are taken in float32."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pipeline.models.assembly.tensors import Tensors, bare

Read = Callable[[], torch.Tensor]

LORA_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
# Options whose weights mean something other than a plain sum.
UNSUPPORTED = ("target_parameters", "layer_replication", "alora_invocation_tokens", "use_qalora")


def with_delta(base: Tensors, delta: Tensors) -> Tensors:
    """What the base lacks, such as a projector or new tokens' rows, is whole in the delta."""
    names, merged = {bare(name): name for name in base}, dict(base)
    if not names.keys() & map(bare, delta):
        raise ValueError("the delta has no weight in common with the model")
    for name, read in delta.items():
        own = names.get(bare(name))
        merged[own or name] = partial(_sum, name, base[own], read) if own else read
    return merged


def with_lora(base: Tensors, adapter: Tensors, config: dict[str, Any]) -> Tensors:
    """Its other tensors were trained whole, and replace the base's."""
    if config.get("peft_type") != "LORA":
        raise ValueError(f"the adapter is {config.get('peft_type')}, and only LoRA is supported")
    if option := next(filter(config.get, UNSUPPORTED), None):
        raise ValueError(f"the adapter uses {option}, which is unsupported")
    if re.match("pissa|olora|corda|loftq|lora_ga", str(start := config.get("init_lora_weights"))):
        raise ValueError(
            f"the adapter was begun with {start}, which alters the base; save it as a plain LoRA"
        )

    names, merged = {bare(name): name for name in base}, dict(base)
    factors: dict[str, Tensors] = defaultdict(dict)
    for name, read in adapter.items():
        if found := LORA_PART.fullmatch(name):
            factors[found[1]][found[2]] = read
        elif "lora_" in name or "trainable_tokens" in name:
            raise ValueError(f"the adapter's weight {name} is of an unsupported kind")
        else:
            merged[names.setdefault(bare(name), name.removeprefix("base_model.model."))] = read
    for module, parts in factors.items():
        if (own := names.get(f"{bare(module)}.weight")) is None:
            raise ValueError(f"the adapter is for another model: this one stores no {bare(module)}.weight")
        merged[own] = partial(_merged, module, merged[own], parts, config)
    return merged


def _sum(name: str, base: Read, delta: Read) -> torch.Tensor:
    weight, change = base(), delta()
    if weight.shape[1:] != change.shape[1:] or weight.shape[:1] > change.shape[:1]:
        raise ValueError(f"the delta is for another model: its {name} has the shape {list(change.shape)}")
    total = change.to(torch.float32, copy=True)
    total[tuple(map(slice, weight.shape))] += weight
    return total.to(weight.dtype)


def _merged(module: str, base: Read, parts: Tensors, config: dict[str, Any]) -> torch.Tensor:
    is_embedding = "embedding_A" in parts
    down, up = (parts["embedding_" * is_embedding + letter]().float().flatten(1) for letter in "AB")
    weight = base()
    alphas = (config.get("alpha_pattern") or {}).items()
    own = module.removeprefix("base_model.model.")
    alpha = next(
        (value for key, value in alphas if re.fullmatch(rf"(.*\.)?({key})", own)), config["lora_alpha"]
    )
    change = alpha / (math.sqrt(len(down)) if config.get("use_rslora") else len(down)) * up @ down

    is_transposed = is_embedding or config.get("fan_in_fan_out")
    total = (weight.T if is_transposed else weight.flatten(1)).float()  # [outputs, inputs]
    if total.shape != change.shape:
        raise ValueError(f"the adapter is for another model: it has {list(change.shape)} for {bare(module)}")
    total = total + change
    if "magnitude_vector" in parts:  # DoRA
        total *= parts["magnitude_vector"]().reshape(-1, 1) / total.norm(dim=1, keepdim=True)
    return (total.T if is_transposed else total.view_as(weight)).to(weight.dtype)

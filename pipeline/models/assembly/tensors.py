"""Reads a checkpoint's tensors lazily, and writes tensors as sharded safetensors."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from pipeline.events import Progress, ProgressCallback
from pipeline.models.files import NON_LORA_WEIGHTS_FILE, PICKLED_FILES

Tensors = dict[str, Callable[[], torch.Tensor]]  # each name maps to a function that reads the tensor

SHARD_BYTES = 10**9
# These parts of a weight's name differ between transformers versions, or are added by PEFT.
WRAPPERS = {"base_model", "model", "language_model", "vision_model", "base_layer", "modules_to_save"}


def stored_tensors(folder: Path) -> Tensors:
    tensors: Tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            tensors |= {name: partial(_read, path, name) for name in file.keys()}  # noqa: SIM118  # not a dict
    for pattern in (*(() if tensors else PICKLED_FILES), NON_LORA_WEIGHTS_FILE):
        for path in sorted(folder.glob(pattern)):
            try:
                # With `weights_only`, no code from the pickle is run.
                pickled = torch.load(path, "cpu", weights_only=True, mmap=True)
            except UnpicklingError as error:
                raise ValueError(f"{path.name} holds more than tensors, or is damaged") from error
            tensors |= {name: tensor.clone for name, tensor in pickled.items()}
    return tensors


def canonical_name(name: str) -> str:
    """Strip the wrapper modules from a weight's name, so that it matches however the model was saved."""
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def save(
    tensors: Mapping[str, Callable[[], torch.Tensor]], folder: Path, on_progress: ProgressCallback
) -> None:
    files: dict[str, str] = {}
    shard: dict[str, torch.Tensor] = {}
    for number, (name, read) in enumerate(tensors.items(), 1):
        on_progress(Progress("Assembling the checkpoint (first start only)", number, len(tensors)))
        shard[name] = read().contiguous()
        if number == len(tensors) or sum(tensor.nbytes for tensor in shard.values()) > SHARD_BYTES:
            file = f"model-{number:05}.safetensors"
            try:
                save_file(shard, folder / file, {"format": "pt"})
            except SafetensorError as error:  # safetensors reports a full disk this way
                raise OSError(str(error)) from error
            files |= dict.fromkeys(shard, file)
            shard = {}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def _read(path: Path, name: str) -> torch.Tensor:
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)

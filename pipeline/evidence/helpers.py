"""The small models beside the chat's own. They are fetched at first need, and run on the CPU."""

import threading
from typing import Any

import torch
import transformers

from pipeline import background
from pipeline.backends.torch.layers import before_each_layer
from pipeline.checkpoint import find_checkpoint
from pipeline.errors import FrametalkError, gist
from pipeline.events import Report

_lock = threading.Lock()
_loaded: dict[str, tuple[Any, Any]] = {}


def load_helper(name: str, model_types: tuple[str, ...], auto_class: Any, report: Report) -> tuple[Any, Any]:
    """The processor and the model. In a task, the model pauses before each layer."""
    if name not in _loaded:
        checkpoint = find_checkpoint(name, None, with_code=False)
        if (found := checkpoint.config().get("model_type")) not in model_types:
            raise FrametalkError(f"Cannot use {name}: its model type is {found}, not {model_types[0]}.")
        folder = checkpoint.fetch(report)
        with _lock:
            if name not in _loaded:
                transformers.logging.set_verbosity_error()
                transformers.logging.disable_progress_bar()
                try:
                    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
                    model = auto_class.from_pretrained(
                        folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
                    )
                except Exception as error:
                    raise FrametalkError(f"Cannot load {name}: {gist(error)}.") from error
                before_each_layer(model, background.pause)
                _loaded[name] = processor, model.requires_grad_(False)
    return _loaded[name]


def load_in_task(
    task: background.Task, name: str, model_types: tuple[str, ...], auto_class: Any
) -> tuple[Any, Any]:
    if name not in _loaded:
        task.step_aside()
    helper = load_helper(name, model_types, auto_class, lambda progress: setattr(task, "progress", progress))
    task.pause()
    return helper

"""Loads the auxiliary models, Whisper and SigLIP. They are downloaded on first use and run on the CPU."""

from functools import partial
from typing import Any

from pipeline.errors import FrametalkError, error_summary
from pipeline.runtime import tasks

AUTO_CLASSES = {"whisper": "AutoModelForSpeechSeq2Seq", "siglip": "AutoModel"}

_loaded: dict[str, tuple[Any, Any]] = {}


def load_helper(name: str, model_type: str, task: tasks.Task | None = None) -> tuple[Any, Any]:
    """Return (processor, model). When it runs in a background task, the model pauses before each layer."""
    if name not in _loaded:
        # This import is lazy so that not every command has to import the hub's client.
        from pipeline.models.checkpoint import find_checkpoint

        if task:
            task.yield_time_slice()
        checkpoint = find_checkpoint(name, None, trust_remote_code=False)
        if (found := checkpoint.config().get("model_type")) != model_type:
            raise FrametalkError(f"Cannot use {name}: its model type is {found}, not {model_type}.")
        folder = checkpoint.fetch(partial(setattr, task, "progress") if task else lambda progress: None)
        with tasks.MODEL_BUILD_LOCK:
            try:
                _loaded[name] = _loaded.get(name) or _build(str(folder), model_type)
            except Exception as error:
                raise FrametalkError(f"Cannot load {name}: {error_summary(error)}.") from error
    if task:
        task.pause()
    return _loaded[name]


def _build(folder: str, model_type: str) -> tuple[Any, Any]:
    import torch
    import transformers

    from pipeline.backends.torch.layers import before_each_layer

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    model = getattr(transformers, AUTO_CLASSES[model_type]).from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    before_each_layer(model, tasks.pause)
    return processor, model.requires_grad_(False)

"""Loads a checkpoint on the PyTorch back end."""

import torch

from pipeline.backends.torch import devices
from pipeline.backends.torch.footprint import DEFAULT_CONTEXT, WORKSPACE_BYTES, Footprint
from pipeline.backends.torch.runtime import TorchVision, start_backend
from pipeline.engine.engine import MAX_RUNNING
from pipeline.events import Progress, ProgressCallback
from pipeline.families import family_for
from pipeline.families.chat_template import read_template
from pipeline.models.checkpoint import Checkpoint
from pipeline.models.model import Model
from pipeline.models.weights import WeightLoader
from pipeline.settings import Settings


def load_torch(checkpoint: Checkpoint, settings: Settings, on_progress: ProgressCallback) -> Model:
    device = devices.find(settings.device)
    family_class = family_for(checkpoint.config(), checkpoint.name)
    loader = WeightLoader(checkpoint)
    identity = loader.identify(settings, "torch", device)
    context, tokens = plan_kv_cache(loader.footprint, identity.quantize, loader.context, settings, device)

    folder = checkpoint.fetch(on_progress)
    on_progress(Progress("Loading the model"))
    parts = family_class.parts(loader.load(folder, device, identity.quantize))
    return Model(
        identity,
        family_class(folder, read_template(settings.chat_template), parts.tables),
        *start_backend(parts, device, tokens),
        context,
        offloads_kv=device.type != "cuda",  # on CUDA, prefill is faster than reading KV blocks from disk
        frame_vision=TorchVision(parts.frame_vision, device) if parts.frame_vision else None,
    )


def plan_kv_cache(
    footprint: Footprint, quantize: str, model_context: int, settings: Settings, device: torch.device
) -> tuple[int, int]:
    """Return (context window, KV cache capacity) in tokens. Call this before the weights are loaded."""
    dtype = devices.precision(device)
    token_bytes = footprint.kv_per_token * dtype.itemsize
    available_bytes = devices.free_bytes(device) * (1 if device.type == "cpu" else settings.gpu_share)
    tokens_that_fit = (
        int(available_bytes - footprint.weight_bytes(quantize, dtype) - WORKSPACE_BYTES) // token_bytes
    )
    # The default is rounded down to a multiple of DEFAULT_CONTEXT, so that a small change in free memory does
    # not move the point at which a saved chat is compacted.
    context = min(
        settings.context or max(tokens_that_fit // DEFAULT_CONTEXT, 1) * DEFAULT_CONTEXT, model_context
    )
    # Without CUDA, the memory is shared with the rest of the machine, so `kv_cache_mb` applies.
    wanted = MAX_RUNNING * context if device.type == "cuda" else settings.kv_cache_mb * 10**6 // token_bytes
    return context, max(context, min(wanted, tokens_that_fit))

"""A checkpoint to a model on PyTorch."""

import torch

from pipeline.backends.torch import devices
from pipeline.backends.torch.footprint import USUAL_CONTEXT, WORKSPACE_BYTES, Footprint
from pipeline.backends.torch.graphs import CudaRecorder
from pipeline.backends.torch.runtime import ADVICE, TorchDecoder, TorchVision
from pipeline.engine.engine import MAX_RUNNING
from pipeline.events import Progress, Report
from pipeline.families import family_for
from pipeline.families.chat_template import read_template
from pipeline.families.parts import ModelParts
from pipeline.models.checkpoint import Checkpoint
from pipeline.models.model import Model
from pipeline.models.weights import Blueprint
from pipeline.settings import Settings


def load_torch(checkpoint: Checkpoint, settings: Settings, report: Report) -> Model:
    device = devices.find(settings.device)
    family_class = family_for(checkpoint.config(), checkpoint.name)
    blueprint = Blueprint(checkpoint)
    identity = blueprint.identify(settings, "torch", device)
    context, tokens = plan_pool(blueprint.footprint, identity.quantize, blueprint.context, settings, device)

    folder = checkpoint.fetch(report)
    report(Progress("Loading the model"))
    parts = family_class.parts(blueprint.load(folder, device, identity.quantize))
    return Model(
        identity,
        family_class(folder, settings.detail, read_template(settings.chat_template), parts.tables),
        *start(parts, device, tokens),
        context,
        keeps_blocks=device.type != "cuda",  # which reads a prompt sooner than a disk gives its blocks back
        frame_vision=TorchVision(parts.frame_vision, device) if parts.frame_vision else None,
    )


def start(parts: ModelParts, device: torch.device, tokens: int) -> tuple[TorchVision, TorchDecoder]:
    with devices.advising(device, ADVICE):
        record = CudaRecorder(device) if device.type == "cuda" else None
        return TorchVision(parts.vision, device), TorchDecoder(parts, device, tokens, record)


def plan_pool(
    footprint: Footprint, quantize: str, own_context: int, settings: Settings, device: torch.device
) -> tuple[int, int]:
    """The context, and the tokens that the KV pool holds. Call it before the weights take their memory."""
    dtype = devices.precision(device)
    token_bytes = footprint.kv_per_token * dtype.itemsize
    room = devices.free_bytes(device) * (1 if device.type == "cpu" else settings.gpu_share)
    fitting = int(room - footprint.weight_bytes(quantize, dtype) - WORKSPACE_BYTES) // token_bytes
    # In whole steps, so that a little less free memory does not move where a saved chat was compacted.
    context = min(settings.context or max(fitting // USUAL_CONTEXT, 1) * USUAL_CONTEXT, own_context)
    # Memory that is shared with the rest of the machine is not ours to fill.
    wanted = MAX_RUNNING * context if device.type == "cuda" else settings.kv_cache_mb * 10**6 // token_bytes
    return context, max(context, min(wanted, fitting))

"""Loads a model into host memory for ZeroGPU. Each forked process then moves it to its own GPU."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from pipeline.backends.torch import devices
from pipeline.backends.torch.footprint import DEFAULT_CONTEXT
from pipeline.backends.torch.runtime import TorchDecoder, TorchVision
from pipeline.conversation import ModelIdentity
from pipeline.errors import FrametalkError
from pipeline.events import Progress, ProgressCallback
from pipeline.families import Family, family_for
from pipeline.families.chat_template import read_template
from pipeline.models.checkpoint import Checkpoint
from pipeline.models.model import Model
from pipeline.models.weights import WeightLoader
from pipeline.settings import Settings


@dataclass(frozen=True)
class HostModel:
    identity: ModelIdentity
    family: Family
    context: int
    place: Callable[[], Model]  # moves the model to the GPU; call it once, and only in the forked process


def load_host_model(checkpoint: Checkpoint, settings: Settings, on_progress: ProgressCallback) -> HostModel:
    """Load onto the CPU, because the CUDA emulation in `spaces` works only on the thread that imported it."""
    family_class = family_for(checkpoint.config(), checkpoint.name)
    loader = WeightLoader(checkpoint)
    if loader.saved_as or settings.quantize not in ("auto", "none"):
        raise FrametalkError(f"Cannot load {checkpoint.name}: ZeroGPU runs only unquantized weights.")
    device = devices.find(settings.device)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    context = min(settings.context or DEFAULT_CONTEXT, loader.context)
    identity = ModelIdentity(
        checkpoint.name,
        checkpoint.revision,
        "zerogpu",
        str(torch.__version__),
        devices.describe(device),
        "none",
    )

    folder = checkpoint.fetch(on_progress)
    on_progress(Progress("Loading the model"))
    weights = loader.load(folder, torch.device("cpu"), "none", dtype)
    template = read_template(settings.chat_template)
    family = family_class(folder, template, family_class.parts(weights).tables)

    def place() -> Model:
        parts = family_class.parts(weights.to(device))
        # CUDA graphs are off: a fork may serve only one answer, and that visitor would pay for the capture.
        decoder = TorchDecoder(parts, device, context, record=None)
        frame_vision = TorchVision(parts.frame_vision, device) if parts.frame_vision else None
        vision = TorchVision(parts.vision, device)
        return Model(identity, family, vision, decoder, context, frame_vision=frame_vision)

    return HostModel(identity, family, context, place)

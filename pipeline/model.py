"""From settings to a model that is ready to step."""

import gc
import hashlib
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import transformers

from pipeline.backends.contracts import Decoder, VisionEncoder
from pipeline.backends.openvino import runtime
from pipeline.checkpoint import Checkpoint, find_checkpoint, read_config
from pipeline.conversation import ModelIdentity
from pipeline.errors import FrametalkError, gist
from pipeline.events import Progress
from pipeline.families import Family, family_for
from pipeline.settings import Settings
from pipeline.store.weights_cache import WeightsCache

CONVERSION_VERSION = 1  # raise it when the converted files change

Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Model:
    identity: ModelIdentity
    family: Family
    vision: VisionEncoder
    decoder: Decoder
    context: int


def load_model(settings: Settings, weights: WeightsCache, report: Report) -> Model:
    if settings.backend not in ("auto", "openvino"):
        raise FrametalkError(f"The {settings.backend} back end is not available yet; use openvino.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = settings.device.upper()
    runtime.check_device(device)
    quantize = "int8" if settings.quantize == "auto" else settings.quantize

    revisions = (
        entry.label["revision"] for entry in weights.entries() if entry.label["name"] == settings.model
    )
    checkpoint = find_checkpoint(settings.model, next(revisions, None))
    identity = ModelIdentity(
        checkpoint.name, checkpoint.revision, "openvino", runtime.VERSION, device, quantize
    )
    label = {name: value for name, value in asdict(identity).items() if name != "device"}

    try:
        with weights.use(
            _cache_key(label),
            label,
            build=lambda folder: _convert(checkpoint, folder, quantize, report),
            on_wait=lambda: report(Progress("Waiting for another Frametalk that is preparing this model")),
        ) as folder:
            gc.collect()  # a conversion leaves the whole float32 model in reference cycles
            report(Progress("Loading the model"))
            return _open(folder, identity, settings)
    except FrametalkError:
        raise
    except Exception as error:
        raise FrametalkError(f"Cannot load {settings.model}: {gist(error)}.") from error


def _open(folder: Path, identity: ModelIdentity, settings: Settings) -> Model:
    family = family_for(read_config(folder, identity.name), identity.name)(folder, settings.detail)
    context = min(settings.context or family.context, family.context)
    decoder = runtime.OpenVINODecoder(
        folder,
        exact_kv=identity.quantize == "none",
        kv_bytes=settings.kv_cache_mb * 10**6,
        min_tokens=context,
    )
    return Model(identity, family, runtime.OpenVINOVision(folder, identity.device), decoder, context)


def _cache_key(label: dict[str, str]) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "-", Path(label["name"]).name)[:48]
    digest = hashlib.sha256(repr((label, CONVERSION_VERSION)).encode()).hexdigest()[:16]
    return f"{readable}-{label['quantize']}-{digest}"


def _convert(checkpoint: Checkpoint, folder: Path, quantize: str, report: Report) -> None:
    """Write all that later starts need, so that they can do without the checkpoint."""
    family = family_for(checkpoint.config(), checkpoint.name)
    source = checkpoint.fetch(report)
    report(Progress("Reading the checkpoint"))
    try:
        processor = transformers.AutoProcessor.from_pretrained(source)
        model, loaded = transformers.AutoModelForImageTextToText.from_pretrained(
            source,
            dtype=torch.float32,
            attn_implementation="sdpa",
            use_safetensors=True,
            output_loading_info=True,
        )
    except OSError as error:
        raise FrametalkError(f"Cannot load {checkpoint.name}: {gist(error)}.") from error
    if missing := sorted(loaded["missing_keys"]):
        raise FrametalkError(
            f"Cannot load {checkpoint.name}: it lacks {len(missing)} weights, such as {missing[0]}."
        )

    from pipeline.backends.openvino.convert import convert  # NNCF takes seconds to import

    convert(family.parts(model), folder, quantize, report)
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)

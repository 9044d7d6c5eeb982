"""A checkpoint to a model on OpenVINO, by way of the cache of converted weights."""

import gc
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import torch

from pipeline.backends.openvino import runtime
from pipeline.changes import CHANGED, ChangeEncoder
from pipeline.checkpoint import Checkpoint, read_config
from pipeline.conversation import ModelIdentity
from pipeline.errors import FrametalkError
from pipeline.events import Progress, Report
from pipeline.families import family_for
from pipeline.model import Model
from pipeline.settings import Settings
from pipeline.store.weights_cache import WeightsCache

CONVERSION_VERSION = 2  # raise it when the converted files change
SIZES = "sizes.json"  # the family's, for starting the graphs before it is imported


def load_openvino(checkpoint: Checkpoint, settings: Settings, weights: WeightsCache, report: Report) -> Model:
    device = "CPU" if settings.device == "auto" else settings.device.upper()
    runtime.check_device(device)
    quantize = "int8" if settings.quantize == "auto" else settings.quantize
    identity = ModelIdentity(
        checkpoint.name, checkpoint.revision, "openvino", runtime.VERSION, device, quantize
    )
    label = {name: value for name, value in asdict(identity).items() if name != "device"}

    def build(folder: Path) -> None:
        _convert(checkpoint, folder, quantize, report)
        gc.collect()  # the whole float32 model is in reference cycles

    with weights.use(
        _cache_key(label),
        label,
        build,
        on_wait=lambda: report(Progress("Waiting for another Frametalk that is preparing this model")),
    ) as folder:
        report(Progress("Loading the model"))
        return _open(folder, identity, settings)


def _open(folder: Path, identity: ModelIdentity, settings: Settings) -> Model:
    sizes = json.loads((folder / SIZES).read_bytes())
    context = min(settings.context or sizes["context"], sizes["context"])

    def start() -> tuple[runtime.OpenVINOVision, runtime.OpenVINODecoder]:
        vision = runtime.OpenVINOVision(folder, identity.device, sizes["patch"], sizes["token"])
        return vision, runtime.OpenVINODecoder(
            folder,
            exact_kv=identity.quantize == "none",
            kv_bytes=settings.kv_cache_mb * 10**6,
            min_tokens=context,
        )

    # Compiling lets go of the GIL, and takes as long as the family needs to import its processor.
    with ThreadPoolExecutor(1) as thread:
        started = thread.submit(start)
        family = family_for(read_config(folder, identity.name), identity.name)(folder, settings.detail)
        vision, decoder = started.result()
    numerics = f"conversion {CONVERSION_VERSION}, {decoder.layout}, changes over {CHANGED}"
    return Model(identity, family, vision, decoder, context, ChangeEncoder(vision), numerics=numerics)


def _cache_key(label: dict[str, str]) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "-", Path(label["name"]).name)[:48]
    digest = hashlib.sha256(repr((label, CONVERSION_VERSION)).encode()).hexdigest()[:16]
    return f"{readable}-{label['quantize']}-{digest}"


def _convert(checkpoint: Checkpoint, folder: Path, quantize: str, report: Report) -> None:
    """Write all that later starts need, so that they can do without the checkpoint."""
    # NNCF and transformers' models take seconds to import.
    from transformers import AutoProcessor

    from pipeline.backends.openvino.convert import convert
    from pipeline.backends.torch.weights import Blueprint

    family = family_for(checkpoint.config(), checkpoint.name)
    blueprint, cpu = Blueprint(checkpoint), torch.device("cpu")
    if blueprint.saved_as:
        raise FrametalkError(
            f"Cannot convert {checkpoint.name}: it is saved as {blueprint.saved_as}; use --backend torch."
        )
    blueprint.footprint.check_conversion(checkpoint.name, cpu)
    source = checkpoint.fetch(report)
    report(Progress("Reading the checkpoint"))
    model = blueprint.load(source, cpu, "none", attention="sdpa")
    processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
    convert(family.parts(model), folder, quantize, report)
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    adapter = family(folder, "exact")
    sizes = {"context": adapter.context, "patch": adapter.patch_size, "token": adapter.token_edge}
    (folder / SIZES).write_text(json.dumps(sizes))

"""A checkpoint to a model that answers through `generate`."""

from transformers import AutoProcessor

from pipeline.backends.torch import devices
from pipeline.events import Progress, Report
from pipeline.families.chat_template import read_template
from pipeline.models.checkpoint import Checkpoint, read_end_tokens
from pipeline.models.loaders.torch import plan_pool
from pipeline.models.plain.model import PlainModel
from pipeline.models.plain.prompter import Prompter
from pipeline.models.plain.runner import Generator
from pipeline.models.weights import Blueprint
from pipeline.settings import Settings


def load_plain(checkpoint: Checkpoint, settings: Settings, report: Report) -> PlainModel:
    device = devices.find(settings.device)
    blueprint = Blueprint(checkpoint)
    identity = blueprint.identify(settings, "plain", device)
    context, _ = plan_pool(blueprint.footprint, identity.quantize, blueprint.context, settings, device)

    folder = checkpoint.fetch(report)
    report(Progress("Loading the model"))
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=checkpoint.with_code)
    prompter = Prompter(processor, checkpoint.name, read_template(settings.chat_template))
    model = blueprint.load(folder, device, identity.quantize)
    return PlainModel(
        identity,
        prompter,
        Generator(model, device),
        context,
        read_end_tokens(folder, processor.tokenizer) | prompter.template.end_tokens,
        is_fallback=settings.backend == "auto",
    )

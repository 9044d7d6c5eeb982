"""Assembles a checkpoint from its sources. The result is built in the weights cache on first use."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from pipeline.events import ProgressCallback
from pipeline.models.assembly import merging
from pipeline.models.assembly.original import OriginalLayout, is_original
from pipeline.models.assembly.tensors import Tensors, canonical_name, save, stored_tensors
from pipeline.models.checkpoint import CONFIG, Checkpoint, find_checkpoint, read_config
from pipeline.settings import Settings
from pipeline.store.weights_cache import WeightsCache

ASSEMBLY_VERSION = 1  # increment this when the assembled files change
ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True, kw_only=True)
class Assembled(Checkpoint):
    """An assembled checkpoint. Its revision is `<base revision>+<hash of the other sources' revisions>`."""

    base: Checkpoint
    delta: Checkpoint | None
    adapter: Checkpoint | None
    config_source: Checkpoint  # the source whose config.json describes the assembled model
    original: OriginalLayout | None  # set if the sources are in the original LLaVA layout
    weights: WeightsCache
    in_use: ExitStack  # pins the folder in the weights cache, so that it is not evicted

    def config(self) -> dict[str, Any]:
        return dict(self.original.config.to_dict()) if self.original else self.config_source.config()

    def model_config(self) -> Any:
        return self.original.config if self.original else self.config_source.model_config()

    def fetch(self, on_progress: ProgressCallback) -> Path:
        label = {"name": self.name, "revision": self.revision, "quantize": "none", "backend": "assembled"}
        entry = self.weights.use_labelled(
            label, ASSEMBLY_VERSION, lambda folder: self._build(folder, on_progress), on_progress
        )
        return self.in_use.enter_context(entry)

    def _build(self, folder: Path, on_progress: ProgressCallback) -> None:
        sources = {
            checkpoint: checkpoint.fetch_in_any_format(on_progress)
            for checkpoint in (self.base, self.delta, self.adapter)
            if checkpoint
        }
        tensors = _tensors(self.base, sources[self.base])
        if self.delta:
            tensors = merging.with_delta(tensors, _tensors(self.delta, sources[self.delta]))
        if self.adapter:
            config = read_config(sources[self.adapter], self.adapter.name, ADAPTER_CONFIG)
            tensors = merging.with_lora(tensors, _tensors(self.adapter, sources[self.adapter]), config)

        # A fine-tune may have its own tokens, template or settings, so later sources overwrite earlier ones.
        for source in sources.values():
            for path in source.iterdir():
                if path.suffix in (".json", ".jinja", ".txt", ".model", ".py") and _should_copy(path.name):
                    (folder / path.name).write_bytes(path.read_bytes())
        if self.original:
            tensors = self.original.tensors(tensors, on_progress)
            self.original.processor(folder).save_pretrained(folder)
            self.original.config.save_pretrained(folder)
        else:
            self._check_additions(tensors, stored_tensors(sources[self.base]))
        save(tensors, folder, on_progress)

    def _check_additions(self, tensors: Tensors, base: Tensors) -> None:
        """Give added weights the model's own names. Refuse unknown ones, which transformers would ignore."""
        if added := tensors.keys() - base.keys():
            with torch.device("meta"):
                skeleton = transformers.AutoModelForImageTextToText.from_config(self.model_config())
            known = {canonical_name(name): name for name in skeleton.state_dict()}
            for name in sorted(added):
                if canonical_name(name) not in known:
                    raise ValueError(f"the model has no place for the weight {name}")
                tensors[known[canonical_name(name)]] = tensors.pop(name)


@contextmanager
def assembling(base: Checkpoint, settings: Settings, weights: WeightsCache) -> Iterator[Checkpoint]:
    """Yield the checkpoint that the settings describe. This is `base` itself if it needs no assembly."""
    delta = find_checkpoint(settings.delta, None, False) if settings.delta else None
    adapter = find_checkpoint(settings.adapter, None, False, ADAPTER_CONFIG) if settings.adapter else None
    # The base may be a text-only model. Then the adapter or the delta has the config of the whole model.
    config_source = next(
        (checkpoint for checkpoint in (adapter, delta) if checkpoint and _has_config(checkpoint)), base
    )
    raw_config = config_source.config()
    runs_own_code = base.trust_remote_code and "auto_map" in raw_config
    original = (
        OriginalLayout(raw_config, config_source) if is_original(raw_config) and not runs_own_code else None
    )
    if not (original or delta or adapter):
        yield base
        return
    if raw_config.get("quantization_config"):
        raise ValueError("it is saved quantized, and a LoRA or a delta needs the unquantized weights")
    if original and settings.backend == "plain":
        raise ValueError("the original LLaVA layout does not run through plain; use openvino or torch")

    other_revisions = [
        checkpoint and checkpoint.revision for checkpoint in (delta, adapter, original and original.tower)
    ]
    digest = hashlib.sha256(repr((other_revisions, ASSEMBLY_VERSION)).encode()).hexdigest()[:16]
    with ExitStack() as in_use:
        yield Assembled(
            " + ".join(checkpoint.name for checkpoint in (base, delta, adapter) if checkpoint),
            f"{base.revision}+{digest}",
            base.is_local,
            base.trust_remote_code,
            base=base,
            delta=delta,
            adapter=adapter,
            config_source=config_source,
            original=original,
            weights=weights,
            in_use=in_use,
        )


def _has_config(checkpoint: Checkpoint) -> bool:
    return (checkpoint.fetch_processor() / CONFIG).exists()


def _should_copy(name: str) -> bool:
    """Exclude shard indexes, and the adapter config: with that, transformers would load an adapter."""
    return name != ADAPTER_CONFIG and not name.endswith(".index.json")


def _tensors(checkpoint: Checkpoint, folder: Path) -> Tensors:
    if not (tensors := stored_tensors(folder)):
        raise ValueError(f"{checkpoint.name} has no weights")
    return tensors

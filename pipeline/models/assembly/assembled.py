"""A checkpoint that has to be put together. It is built in the weights cache, when it is first needed."""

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
from pipeline.models.assembly.original import Original, is_original
from pipeline.models.assembly.tensors import Tensors, bare, save, stored_tensors
from pipeline.models.checkpoint import CONFIG, Checkpoint, find_checkpoint, read_config
from pipeline.settings import Settings
from pipeline.store.weights_cache import WeightsCache

ASSEMBLY_VERSION = 1  # raise it when the assembled files change
ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True, kw_only=True)
class Assembled(Checkpoint):
    """Its revision is the base's, a plus, and a hash of the other sources'."""

    base: Checkpoint
    delta: Checkpoint | None
    adapter: Checkpoint | None
    described_by: Checkpoint  # whose config holds
    original: Original | None
    weights: WeightsCache
    in_use: ExitStack  # keeps the folder from being evicted

    def config(self) -> dict[str, Any]:
        return dict(self.original.config.to_dict()) if self.original else self.described_by.config()

    def model_config(self) -> Any:
        return self.original.config if self.original else self.described_by.model_config()

    def fetch(self, on_progress: ProgressCallback) -> Path:
        label = {"name": self.name, "revision": self.revision, "quantize": "none", "backend": "assembled"}
        entry = self.weights.use_labelled(
            label, ASSEMBLY_VERSION, lambda to: self._build(to, on_progress), on_progress
        )
        return self.in_use.enter_context(entry)

    def _build(self, folder: Path, on_progress: ProgressCallback) -> None:
        sources = {
            each: each.fetch_in_any_format(on_progress)
            for each in (self.base, self.delta, self.adapter)
            if each
        }
        tensors = _tensors(self.base, sources[self.base])
        if self.delta:
            tensors = merging.with_delta(tensors, _tensors(self.delta, sources[self.delta]))
        if self.adapter:
            config = read_config(sources[self.adapter], self.adapter.name, ADAPTER_CONFIG)
            tensors = merging.with_lora(tensors, _tensors(self.adapter, sources[self.adapter]), config)

        # A fine-tune may bring tokens, a template or settings of its own, so later sources' files win.
        for source in sources.values():
            for path in source.iterdir():
                if path.suffix in (".json", ".jinja", ".txt", ".model", ".py") and _describes_model(
                    path.name
                ):
                    (folder / path.name).write_bytes(path.read_bytes())
        if self.original:
            tensors = self.original.tensors(tensors, on_progress)
            self.original.processor(folder).save_pretrained(folder)
            self.original.config.save_pretrained(folder)
        else:
            self._check_additions(tensors, stored_tensors(sources[self.base]))
        save(tensors, folder, on_progress)

    def _check_additions(self, tensors: Tensors, base: Tensors) -> None:
        """transformers would skip a weight that it has no place for, and run without it."""
        if added := tensors.keys() - base.keys():
            with torch.device("meta"):
                skeleton = transformers.AutoModelForImageTextToText.from_config(self.model_config())
            known = {bare(name): name for name in skeleton.state_dict()}
            for name in sorted(added):
                if bare(name) not in known:
                    raise ValueError(f"the model has no place for the weight {name}")
                tensors[known[bare(name)]] = tensors.pop(name)


@contextmanager
def assembling(base: Checkpoint, settings: Settings, weights: WeightsCache) -> Iterator[Checkpoint]:
    """The checkpoint that the settings describe: `base` itself, if that needs nothing done."""
    delta = find_checkpoint(settings.delta, None, False) if settings.delta else None
    adapter = find_checkpoint(settings.adapter, None, False, ADAPTER_CONFIG) if settings.adapter else None
    # On a bare language model, it is the delta or the adapter that describes the whole.
    described_by = next((each for each in (adapter, delta) if each and _has_config(each)), base)
    raw = described_by.config()
    runs_own_code = base.with_code and "auto_map" in raw
    original = Original(raw, described_by) if is_original(raw) and not runs_own_code else None
    if not (original or delta or adapter):
        yield base
        return
    if raw.get("quantization_config"):
        raise ValueError("it is saved quantized, and a LoRA or a delta needs the unquantized weights")
    if original and settings.backend == "plain":
        raise ValueError("the original LLaVA layout does not run through plain; use openvino or torch")

    others = [each and each.revision for each in (delta, adapter, original and original.tower)]
    digest = hashlib.sha256(repr((others, ASSEMBLY_VERSION)).encode()).hexdigest()[:16]
    with ExitStack() as in_use:
        yield Assembled(
            " + ".join(each.name for each in (base, delta, adapter) if each),
            f"{base.revision}+{digest}",
            base.is_local,
            base.with_code,
            base=base,
            delta=delta,
            adapter=adapter,
            described_by=described_by,
            original=original,
            weights=weights,
            in_use=in_use,
        )


def _has_config(checkpoint: Checkpoint) -> bool:
    return (checkpoint.fetch_processor() / CONFIG).exists()


def _describes_model(name: str) -> bool:
    """transformers would take a folder with an adapter's config for an adapter."""
    return name != ADAPTER_CONFIG and not name.endswith(".index.json")


def _tensors(checkpoint: Checkpoint, folder: Path) -> Tensors:
    if not (tensors := stored_tensors(folder)):
        raise ValueError(f"{checkpoint.name} has no weights")
    return tensors

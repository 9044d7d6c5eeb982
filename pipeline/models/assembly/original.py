"""Converts checkpoints from the original LLaVA training code's layout to the transformers LLaVA layout."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from pipeline.errors import FrametalkError
from pipeline.events import ProgressCallback
from pipeline.models.assembly.tensors import Tensors, canonical_name, stored_tensors
from pipeline.models.checkpoint import Checkpoint, find_checkpoint

VISION_CONFIG_CLASSES = {"clip": "CLIPVisionConfig", "siglip": "SiglipVisionConfig"}
VISION_PREFIX = "vision_tower.vision_tower."
DERIVED_BUFFERS = ("rotary_emb.inv_freq", "embeddings.position_ids")  # saved by older transformers


def is_original(config: dict[str, Any]) -> bool:
    return "mm_vision_tower" in config and "vision_config" not in config


class OriginalLayout:
    """Converts one checkpoint. The constructor validates the config before any weight is downloaded."""

    def __init__(self, raw: dict[str, Any], config_source: Checkpoint) -> None:
        self._raw = raw
        architecture = (raw.get("architectures") or ["LlavaLlamaForCausalLM"])[0]
        decoder = re.fullmatch(r"(?:Llava)?(Llama|Mistral|Gemma|Qwen2?)ForCausalLM", architecture)
        projector = raw.get("mm_projector_type", "linear")
        layers = re.fullmatch(r"linear|mlp([1-9]\d*)x_gelu", projector)
        if not decoder:
            raise ValueError(f"its architecture, {architecture}, is unsupported")
        if not layers:
            raise ValueError(f"its projector, {projector}, is unsupported; only linear and mlpNx_gelu are")
        if "anyres" in raw.get("image_aspect_ratio", "") or raw.get("mm_resampler_type") or raw.get("s2"):
            raise ValueError(
                "it tiles or resamples pictures (anyres, S2 or a resampler), which is unsupported"
            )
        if raw.get("mm_video_tower") or raw.get("quantization_config"):
            raise ValueError("a video tower or quantized weights are unsupported in the original layout")
        self._decoder_type = "qwen2" if decoder[1] == "Qwen" else decoder[1].lower()
        self._projector_depth = int(layers[1] or 1)
        self.tower = _find_tower(str(raw["mm_vision_tower"]), config_source)
        self.config = self._config()

    def tensors(self, stored: Tensors, on_progress: ProgressCallback) -> Tensors:
        """Return exactly the tensors that the transformers model needs, under its names.

        A frozen vision encoder is often not saved. It is then read from its own checkpoint.
        """
        found = {
            canonical_name(name): read for name, read in stored.items() if not name.endswith(DERIVED_BUFFERS)
        }
        tower = {
            name.removeprefix(VISION_PREFIX): found.pop(name)
            for name in list(found)
            if name.startswith(VISION_PREFIX)
        }
        if not tower:
            tower_tensors = stored_tensors(self.tower.fetch_in_any_format(on_progress))
            tower = {
                canonical_name(name): read
                for name, read in tower_tensors.items()
                if not re.match("text_|visual_|logit_", name)
            }
        for name, read in tower.items():
            layer = re.match(r"encoder\.layers\.(\d+)", name)
            is_dropped_layer = layer and int(layer[1]) >= self.config.vision_config.num_hidden_layers
            if not (is_dropped_layer or name.startswith("head.") or name.endswith(DERIVED_BUFFERS)):
                found[f"vision_tower.{name}"] = read
        found |= self._projector(found)

        with torch.device("meta"):
            skeleton = transformers.LlavaForConditionalGeneration(self.config)
        wanted = [*dict(skeleton.named_parameters()), *self.config.deeper_projector]
        if self.config.tie_word_embeddings:
            found.pop("lm_head.weight", None)
        if missing := sorted({*map(canonical_name, wanted)} - found.keys()):
            raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
        if unknown := sorted(found.keys() - map(canonical_name, wanted)):
            raise ValueError(f"it has {len(unknown)} weights of an unsupported part, such as {unknown[0]}")
        return {name: found[canonical_name(name)] for name in wanted}

    def processor(self, folder: Path) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=self.config.text_config, trust_remote_code=False
        )
        # The placeholder is never embedded, so the embedding table needs no row for it.
        tokenizer.add_tokens(["<image>"], special_tokens=True)
        tower = self.config.vision_config
        image_processor = transformers.AutoImageProcessor.from_pretrained(
            self.tower.fetch_processor(), trust_remote_code=False
        )
        copied_options = ("size", "crop_size", "do_center_crop", "resample", "image_mean", "image_std")
        images = transformers.LlavaImageProcessor(
            **{name: value for name, value in image_processor.to_dict().items() if name in copied_options}
            | {
                "do_center_crop": bool(image_processor.do_center_crop),
                "do_pad": self._raw.get("image_aspect_ratio") == "pad",
            }
        )
        return transformers.LlavaProcessor(images, tokenizer, tower.patch_size)

    def _config(self) -> Any:
        raw, tower_config = self._raw, self.tower.config()
        kind = str(tower_config.get("model_type")).removesuffix("_vision_model")
        if kind not in VISION_CONFIG_CLASSES:
            raise ValueError(f"its vision tower is {kind}, which is unsupported; only CLIP and SigLIP are")
        tower = getattr(transformers, VISION_CONFIG_CLASSES[kind]).from_dict(
            tower_config.get("vision_config", tower_config)
        )
        # Drop the layers after the one whose output goes to the projector.
        tower.num_hidden_layers = range(tower.num_hidden_layers + 1)[raw.get("mm_vision_select_layer", -1)]
        tower.vision_use_head = False
        text = {
            name: value
            for name, value in raw.items()
            if name not in ("model_type", "architectures", "auto_map")
        }
        text_config = transformers.AutoConfig.for_model(self._decoder_type, **text)
        drops_class_token = kind == "clip" and raw.get("mm_vision_select_feature", "patch") == "patch"
        return transformers.LlavaConfig(
            vision_config=tower,
            text_config=text_config,
            vision_feature_layer=-1,
            vision_feature_select_strategy="default" if drops_class_token else "full",
            projector_hidden_act="linear" if self._projector_depth == 1 else "gelu",
            tie_word_embeddings=text_config.tie_word_embeddings,
            dtype=text_config.dtype,
            # These are read by `families/llava.py`.
            deeper_projector=[
                f"mm_projector.{2 * layer}.{part}"
                for layer in range(2, self._projector_depth)
                for part in ("weight", "bias")
            ],
            around_images=["<im_start>", "<im_end>"] if raw.get("mm_use_im_start_end") else ["", ""],
            tokenizes_apart=True,
        )

    def _projector(self, found: Tensors) -> Tensors:
        """Move the projector's first two layers out of `found`, and return them under transformers' names.

        The transformers projector always has two layers, so a linear one gets an identity as its second.
        """
        width = self.config.text_config.hidden_size
        layers: Tensors = {}
        if self._projector_depth == 1:
            layers = {
                "linear_2.weight": partial(torch.eye, width),
                "linear_2.bias": partial(torch.zeros, width),
            }
        for old, new in {"": "linear_1.", "0.": "linear_1.", "2.": "linear_2."}.items():
            for part in ("weight", "bias"):
                if f"mm_projector.{old}{part}" in found and new + part not in layers:
                    layers[new + part] = found.pop(f"mm_projector.{old}{part}")
        return {f"multi_modal_projector.{name}": read for name, read in layers.items()}


def _find_tower(name: str, config_source: Checkpoint) -> Checkpoint:
    nested_folder = Path(config_source.name) / name
    try:
        return find_checkpoint(
            str(nested_folder) if config_source.is_local and nested_folder.is_dir() else name, None, False
        )
    except FrametalkError as error:
        raise ValueError(
            f"its vision tower, {name}, is neither a folder here nor a model that the hub gives; "
            "correct mm_vision_tower in its config.json"
        ) from error

"""Reproduces the checkpoint format and the forward pass of the original LLaVA training code."""

import json

import torch
import transformers as tf
from PIL import ImageOps
from safetensors.torch import save_file

from tests.support.families import CROPPED, SQUARE, TOWER, decoder, pieces_tokenizer


class OriginalLlava(torch.nn.Module):
    def __init__(self, kind="Llama", tower="clip", projector="mlp2x_gelu", **options):
        super().__init__()
        torch.manual_seed(0)
        sizes = {**TOWER, "num_hidden_layers": 3}
        if tower == "clip":
            self.whole_tower = tf.CLIPModel(tf.CLIPConfig(vision_config=sizes, text_config=TOWER))
            self.images = tf.CLIPImageProcessor(**CROPPED)
        else:
            self.whole_tower = tf.SiglipModel(tf.SiglipConfig(vision_config=sizes, text_config=TOWER))
            self.images = tf.SiglipImageProcessor(size=SQUARE)
        self.language = tf.AutoModelForCausalLM.from_config(tf.AutoConfig.for_model(**decoder(kind.lower())))
        self.projector = torch.nn.Linear(32, 64)
        if projector != "linear":
            more = ((torch.nn.GELU(), torch.nn.Linear(64, 64)) for _ in range(int(projector[3]) - 1))
            self.projector = torch.nn.Sequential(self.projector, *(layer for pair in more for layer in pair))
        self.tokenizer = pieces_tokenizer()
        self.tokenizer.add_tokens(["<im_start>", "<im_end>"], special_tokens=True)
        self.config = {
            **self.language.config.to_dict(),
            "architectures": [f"Llava{kind}ForCausalLM"],
            "model_type": f"llava_{kind.lower()}",
            "mm_projector_type": projector,
            "mm_vision_select_layer": -2,
            **options,
        }
        self.eval().requires_grad_(False)

    def tensors(self, with_tower):
        parts = {"": self.language, "model.mm_projector.": self.projector}
        if with_tower:
            parts["model.vision_tower.vision_tower.vision_model."] = self.whole_tower.vision_model
        return {
            prefix + name: weight.clone()
            for prefix, part in parts.items()
            for name, weight in part.named_parameters()
        }

    def save(self, folder, tensors=None, pickled=False):
        tower = folder.parent / "tower"
        if not tower.exists():
            self.whole_tower.save_pretrained(tower)
            self.images.save_pretrained(tower)
        self.tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps({"mm_vision_tower": str(tower), **self.config}))
        tensors = self.tensors(with_tower=False) if tensors is None else tensors
        if pickled:
            torch.save(tensors, folder / "pytorch_model-00001-of-00001.bin")
        else:
            save_file(tensors, folder / "model.safetensors")
        return folder

    def forward(self, prompt, picture, answer):
        """Return (the prompt's tokens, the answer's logits).

        As in the training code, the text before and after the picture is tokenized separately.
        """
        if self.config.get("image_aspect_ratio") == "pad":
            grey = tuple(int(255 * mean) for mean in self.images.image_mean)
            picture = ImageOps.pad(picture, (max(picture.size),) * 2, color=grey)
        pixels = self.images(picture, return_tensors="pt").pixel_values
        hidden = self.whole_tower.vision_model(pixels, output_hidden_states=True).hidden_states[-2][0]
        features = self.projector(hidden[isinstance(self.whole_tower, tf.CLIPModel) :])
        before, after = (self.tokenizer.encode(text) for text in prompt.split("<image>"))
        embed = self.language.get_input_embeddings()
        rows = [embed(torch.tensor(before)), features, embed(torch.tensor([*after[1:], *answer[:-1]]))]
        logits = self.language(inputs_embeds=torch.cat(rows)[None]).logits[0, -len(answer) :]
        return [*before, *[None] * len(features), *after[1:]], logits.numpy()

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

REAL_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def save_tiny(folder, seed=0):
    """Save a tiny random SmolVLM with the real processor. It converts in seconds and answers nonsense."""
    config = AutoConfig.from_pretrained(REAL_MODEL)
    small = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "initializer_range": 0.2}
    config.vision_config.update({**small, "num_hidden_layers": 1})
    config.text_config.update({**small, "num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 32})
    torch.manual_seed(seed)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    AutoProcessor.from_pretrained(REAL_MODEL).save_pretrained(folder)
    return folder

"""The files that make up a checkpoint. This module does not import the hub's client, which is slow to load."""

# Repositories also hold the same weights in other formats, often in subfolders.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.jinja", "*.model")
CODE_FILES = ("*.py",)
PICKLED_FILES = ("pytorch_model*.bin", "adapter_model.bin")  # all that older research checkpoints have
TRAINED_BESIDE_LORA = "non_lora_trainables.bin"  # by the original LLaVA code

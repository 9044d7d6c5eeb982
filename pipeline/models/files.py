"""Lists the files that make up a checkpoint. It avoids importing the hub client, which is slow to load."""

# Repositories often hold the same weights in other formats too. These patterns leave those copies out.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.jinja", "*.model")
CODE_FILES = ("*.py",)
PICKLED_FILES = ("pytorch_model*.bin", "adapter_model.bin")  # older checkpoints have no safetensors
NON_LORA_WEIGHTS_FILE = "non_lora_trainables.bin"  # the original LLaVA code saves non-LoRA weights here

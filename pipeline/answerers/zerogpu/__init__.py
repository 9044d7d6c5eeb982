"""Runs on Hugging Face's ZeroGPU, where a GPU is available only during a call, in a forked process."""

import os


def is_zerogpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")  # as `spaces` reads it


def register_gpu_space() -> None:
    """Tell the hub that this Space uses a GPU. `spaces` would do so in `Blocks.launch`, which we skip."""
    import spaces

    spaces.disable_gradio_auto_wrap()  # otherwise the page's own event stream could hold a GPU
    # `spaces` reports only if a GPU function is registered, and the model registers its own later.
    spaces.GPU(lambda: None)
    spaces.zero.startup()

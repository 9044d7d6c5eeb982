"""Hugging Face's ZeroGPU, where a GPU exists only inside a call, in a forked process."""

import os


def is_zerogpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")  # as `spaces` reads it


def announce() -> None:
    """Tell the hub that this Space uses a GPU. `spaces` does so in `Blocks.launch`, which we never call."""
    import spaces

    spaces.disable_gradio_auto_wrap()  # or the page's own stream could hold a GPU
    spaces.GPU(lambda: None)  # it reports only once it knows of a function, and the model's comes later
    spaces.zero.startup()

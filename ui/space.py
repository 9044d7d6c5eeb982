"""Changes the default options when Frametalk runs on a Hugging Face Space."""

import os
from pathlib import Path

from pipeline.answerers.zerogpu import is_zerogpu

BUCKET = Path("/data")  # This is where the docs say to mount a storage bucket.
DEFAULTS = {"HOST": "0.0.0.0", "EMBEDDED": "true", "GUESTS": "true", "QUEUE": "16", "INDEX_SECONDS": "30"}


def set_defaults() -> None:
    """Set the defaults as environment variables, so that the owner's variables and flags take precedence."""
    if not os.environ.get("SPACE_ID"):
        return
    defaults = DEFAULTS | {"PORT": os.environ.get("GRADIO_SERVER_PORT", "7860")}
    if BUCKET.is_dir() and os.access(BUCKET, os.W_OK):
        defaults["HOME"] = str(BUCKET / "frametalk")
    if is_zerogpu():
        defaults["BACKEND"] = "zerogpu"
    for name, value in defaults.items():
        os.environ[f"FRAMETALK_{name}"] = os.environ.get(f"FRAMETALK_{name}") or value

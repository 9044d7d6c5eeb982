"""The OpenVINO back end. `convert` writes a model's graphs once, and `runtime` runs them."""

import json
import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path

# This must be set before openvino is imported, or the import itself is reported. It covers NNCF too.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# NNCF imports this module, which then warns about CUDA on machines that have no use for it.
logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: record.levelno >= logging.ERROR)

VISION = "vision.xml"
DECODER = "decoder.xml"
HEAD = "head.xml"
EMBEDDINGS = "embeddings.npy"
FRAME_VISION = "frame_vision.xml"  # only for models with a separate vision encoder for video frames
TORCH_VISION = "vision.safetensors"  # replaces both vision graphs when the encoder stays on PyTorch
TABLES = "tables.safetensors"
SIZES = "sizes.json"


@dataclass(frozen=True)
class Sizes:
    """The model dimensions that are needed to load the graphs without importing the family."""

    context: int
    axes: int
    extra_width: int
    windows: list[int]
    patch: int  # a patch's side in pixels; 0 unless the vision encoder is patchwise
    token: int  # the side in pixels of the square that makes one token; 0 when `patch` is 0

    @classmethod
    def read(cls, folder: Path) -> "Sizes":
        return cls(**json.loads((folder / SIZES).read_bytes()))

    def write(self, folder: Path) -> None:
        (folder / SIZES).write_text(json.dumps(asdict(self)))

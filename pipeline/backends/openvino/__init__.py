"""OpenVINO: `convert` writes a model's graphs once, and `runtime` runs them."""

import os

# Read when openvino is first imported, which would otherwise report the import. NNCF uses the same sender.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

VISION = "vision.xml"
DECODER = "decoder.xml"
HEAD = "head.xml"
EMBEDDINGS = "embeddings.npy"

"""OpenVINO: `convert` writes a model's graphs once, and `runtime` runs them."""

import logging
import os

# Read when openvino is first imported, which would otherwise report the import. NNCF uses the same sender.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# NNCF imports this module, which then warns about CUDA on machines that have no use for it.
logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: record.levelno >= logging.ERROR)

VISION = "vision.xml"
DECODER = "decoder.xml"
HEAD = "head.xml"
EMBEDDINGS = "embeddings.npy"

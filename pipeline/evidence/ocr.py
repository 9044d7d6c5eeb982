"""Reads the lines of text in an image with RapidOCR, on OpenVINO."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.evidence.helper_models import cached_helper
from pipeline.runtime.cores import cores

MAX_SIDE = 2048  # pixels; a longer image is read in strips, because shrinking it would blur its text
STRIP_OVERLAP = 256
MIN_CONFIDENCE = 0.85  # below this, a line is usually an icon or a texture
MIN_CHARACTERS = 2

_lock = threading.Lock()  # the engine has one inference request


@dataclass(frozen=True)
class Line:
    text: str
    box: tuple[int, int, int, int]  # left, top, right and bottom, in pixels


def read_lines(image: Image.Image) -> list[Line]:
    """Return the lines in reading order."""
    engine, lines = cached_helper("RapidOCR", _build), []
    is_tall = image.height >= image.width
    length, breadth = max(image.size), min(image.size)
    strip = max(MAX_SIDE, round(1.5 * breadth))
    for start in range(0, max(length - STRIP_OVERLAP, 1), strip - STRIP_OVERLAP):
        end = min(start + strip, length)
        x, y = (0, start) if is_tall else (start, 0)
        with _lock:
            result = engine(image.crop((0, start, breadth, end) if is_tall else (start, 0, end, breadth)))
        if not result.txts:
            continue
        # A line in the overlap of two strips belongs to the one whose edge it is further from.
        first, last = (
            start + STRIP_OVERLAP / 2 if start else 0,
            end - STRIP_OVERLAP / 2 if end < length else end,
        )
        for text, score, corners in zip(
            result.txts, result.scores, result.boxes + np.array([x, y]), strict=True
        ):
            is_own = first <= corners.mean(0)[int(is_tall)] < last
            if is_own and score >= MIN_CONFIDENCE and sum(map(str.isalnum, text)) >= MIN_CHARACTERS:
                (left, top), (right, bottom) = corners.min(0), corners.max(0)
                lines.append(Line(" ".join(text.split()), (int(left), int(top), int(right), int(bottom))))
    return lines


def _build() -> Any:
    import pipeline.backends.openvino  # noqa: F401  # it turns OpenVINO's telemetry off before that is imported

    # isort: split
    import rapidocr

    models = Path(rapidocr.__file__).with_name("models")
    return rapidocr.RapidOCR(
        params={
            "Global.use_cls": False,
            "Global.log_level": "error",
            "Global.max_side_len": MAX_SIDE * 2,
            "EngineConfig.openvino.inference_num_threads": cores(),
            "EngineConfig.openvino.enable_cpu_pinning": False,
            # With a path for each model, it never tries to download one.
            "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
            "Det.engine_type": rapidocr.EngineType.OPENVINO,
            "Rec.engine_type": rapidocr.EngineType.OPENVINO,
            "Det.limit_type": "max",  # the default would enlarge every small frame
        }
    )

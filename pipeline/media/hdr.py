"""Tone-maps HDR10 frames to SDR. Without this, they look grey and washed out."""

import cv2
import numpy as np

PQ = 16  # FFmpeg's id for the PQ transfer function. HLG is SDR-compatible, so it needs no tone mapping.
WHITE_NITS = 203  # diffuse white, by ITU-R BT.2408
KNEE = 0.5  # a fraction of diffuse white; darker tones are unchanged, and brighter ones are compressed
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _pq_to_linear_table() -> np.ndarray:
    """Return the linear light of every 16-bit PQ code (SMPTE ST 2084), with diffuse white at 1."""
    root = np.linspace(0, 1, 2**16) ** (1 / 78.84375)
    nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return np.asarray(nits / WHITE_NITS, np.float32)


PQ_TO_LINEAR = _pq_to_linear_table()


def tone_map(codes: np.ndarray) -> np.ndarray:
    """Convert a [height, width, 3] image from 16-bit PQ in BT.2020 to 8-bit sRGB."""
    light = np.maximum(cv2.transform(PQ_TO_LINEAR[codes], BT2020_TO_BT709), 0)
    # All three channels are scaled by the same factor, so that a highlight keeps its hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], KNEE))
    light *= ((1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak)[..., None]
    return np.asarray(cv2.convertScaleAbs(cv2.pow(light, 1 / 2.2), alpha=255))

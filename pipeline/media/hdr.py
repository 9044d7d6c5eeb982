"""HDR10 frames as an ordinary screen should show them. Read as they are, they look grey and washed out."""

import cv2
import numpy as np

PQ = 16  # FFmpeg's number for this transfer curve. HLG, the other kind, was made to look right as it is.
WHITE_NITS = 203  # diffuse white, by ITU-R BT.2408
KNEE = 0.5  # of that white: darker tones are kept, and brighter ones share the room that is left
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _light_by_code() -> np.ndarray:
    """SMPTE ST 2084, for each 16-bit value, with white at 1."""
    root = np.linspace(0, 1, 2**16) ** (1 / 78.84375)
    nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return np.asarray(nits / WHITE_NITS, np.float32)


LIGHT_BY_CODE = _light_by_code()


def tone_map(codes: np.ndarray) -> np.ndarray:
    """[height, width, 3]: 16-bit PQ in BT.2020's colours, to 8 bits in sRGB's."""
    light = np.maximum(cv2.transform(LIGHT_BY_CODE[codes], BT2020_TO_BT709), 0)
    # One factor for all three channels, so that a highlight keeps its hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], KNEE))
    light *= ((1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak)[..., None]
    return np.asarray(cv2.convertScaleAbs(cv2.pow(light, 1 / 2.2), alpha=255))

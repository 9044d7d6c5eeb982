"""Flattens a transparent image onto a background against which its content stays visible."""

import cv2
import numpy as np
from PIL import Image

MEASURED_EDGE = 1024
LIGHT, DARK = 200, 55  # out of 255: what would be lost on white, and on black
MAX_LOST_SHARE = 0.03


def on_background(image: Image.Image) -> Image.Image:
    """Return the image on white, or on black if its content is light, or on grey if it is both."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    flat = Image.new("RGB", image.size, _background(image))
    flat.paste(image, mask=image)
    return flat


def _background(image: Image.Image) -> str:
    small = image.reduce(max(image.size) // MEASURED_EDGE or 1)
    alpha, brightness = np.asarray(small.getchannel("A")), np.asarray(small.convert("L"))
    # Only what touches the background can merge into it, so the opaque interior has no weight.
    weights = alpha * (255 - cv2.erode(alpha, np.ones((5, 5), np.uint8))).astype(np.float32)
    tolerated = MAX_LOST_SHARE * weights.sum()
    if weights[brightness > LIGHT].sum() <= tolerated:
        return "white"
    return "black" if weights[brightness < DARK].sum() <= tolerated else "gray"

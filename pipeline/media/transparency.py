"""Flattens a transparent image onto a background against which its content stays visible."""

import cv2
import numpy as np
from PIL import Image

MEASURED_EDGE = 1024
LIGHT, DARK = 200, 55  # out of 255: what would be lost on white, and on black
MAX_LOST_SHARE = 0.03


def on_background(image: Image.Image, colour: str | None = None) -> Image.Image:
    """Return the image on `colour`, which defaults to `background_colour`."""
    if not image.has_transparency_data:
        return image
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, colour or background_colour(image))
    flat.paste(image, mask=image)
    return flat


def background_colour(image: Image.Image) -> str:
    """Return white for an RGBA image, or black if its content is light, or grey if it is light and dark."""
    small = image.reduce(max(image.size) // MEASURED_EDGE or 1)
    alpha, brightness = np.asarray(small.getchannel("A")), np.asarray(small.convert("L"))
    # Only what touches the background can merge into it, so the opaque interior has no weight.
    weights = alpha * (255 - cv2.erode(alpha, np.ones((5, 5), np.uint8))).astype(np.float32)
    tolerated = MAX_LOST_SHARE * weights.sum()
    if weights[brightness > LIGHT].sum() <= tolerated:
        return "white"
    return "black" if weights[brightness < DARK].sum() <= tolerated else "gray"

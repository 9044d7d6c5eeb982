"""Encoding a video's frame by recomputing only the patches that differ from the frames before it."""

from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from pipeline.engine.contracts import PatchEncoder
from pipeline.engine.prompt import VisualSpan

CHANGE_THRESHOLD = 0.08  # a patch's root mean square difference, in pixels that span 2: 10 of 255
MAX_VIDEOS = 4  # part-way through: the oldest and all that may overtake it. Each keeps some 45 MB


@dataclass
class _Seen:
    """What the next frame needs."""

    patches: np.ndarray  # [patches, numbers]: each one's pixels when it was last computed
    kept: np.ndarray
    embeddings: np.ndarray


class IncrementalEncoder:
    """For the worker's thread. A frame's embeddings depend on the earlier frames, and on nothing else."""

    def __init__(self, encoder: PatchEncoder) -> None:
        self._encoder = encoder
        self._after = LRUCache[str, _Seen](MAX_VIDEOS)  # by the key of a video's latest frame

    def encode(self, wanted: VisualSpan) -> np.ndarray | None:
        """One frame's work. None if that had to go to an earlier frame, as after a restart: call again."""
        frame = wanted
        while frame.previous and frame.previous.key not in self._after:
            frame = frame.previous
        seen = self._see(frame.pixels(), self._after.pop(frame.previous.key) if frame.previous else None)
        if frame.is_followed:
            self._after[frame.key] = seen
        return seen.embeddings if frame is wanted else None

    def _see(self, pixels: np.ndarray, seen: _Seen | None) -> _Seen:
        size = self._encoder.patch_size
        side = pixels.shape[-1] // size
        patches = pixels.reshape(3, side, size, side, size).transpose(1, 3, 0, 2, 4).reshape(side**2, -1)
        if seen is None:
            kept = self._encoder.blank(len(patches))
            return _Seen(patches, kept, self._encoder.update(pixels, np.arange(len(patches)), kept))
        # Against when it was last computed, so that a slow fade adds up. Taking each patch's neighbours
        # too is a third more work, and measured no better.
        changed = np.flatnonzero(np.square(patches - seen.patches).mean(1) > CHANGE_THRESHOLD**2)
        if len(changed):
            seen.patches[changed] = patches[changed]
            seen.embeddings = self._encoder.update(pixels, changed, seen.kept)
        return seen

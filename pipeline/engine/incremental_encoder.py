"""Encodes a video frame by recomputing only the patches that differ from the earlier frames."""

from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from pipeline.engine.contracts import PatchEncoder
from pipeline.engine.prompt import VisualSpan

# A patch is recomputed above this RMS difference. Pixel values span 2, so it is about 10 levels of 255.
CHANGE_THRESHOLD = 0.08
# Partly encoded videos to keep state for, at about 45 MB each: the first and those that may overtake it.
MAX_VIDEOS = 4


@dataclass
class _FrameState:
    """The state after one frame, from which the next frame is encoded."""

    patches: np.ndarray  # [patches, values]: each patch's pixels when it was last computed
    activations: np.ndarray
    embeddings: np.ndarray


class IncrementalEncoder:
    """Encodes a video's frames in order. Use it only on the compute thread.

    A frame's embeddings depend only on that frame and the earlier ones, never on what is cached.
    """

    def __init__(self, encoder: PatchEncoder) -> None:
        self._encoder = encoder
        self._states = LRUCache[str, _FrameState](MAX_VIDEOS)  # by the key of a video's latest frame

    def next_frame(self, wanted: VisualSpan) -> VisualSpan:
        """Return the frame to encode on the way to `wanted`.

        It is an earlier one if the preceding frame's state is missing, as after a restart.
        """
        frame = wanted
        while frame.previous and frame.previous.key not in self._states:
            frame = frame.previous
        return frame

    def encode(self, frame: VisualSpan, pixels: np.ndarray) -> np.ndarray:
        """Return the embeddings of the frame that `next_frame` has just chosen."""
        state = self._encode_frame(pixels, self._states.pop(frame.previous.key) if frame.previous else None)
        if frame.has_next_frame:
            self._states[frame.key] = state
        return state.embeddings

    def _encode_frame(self, pixels: np.ndarray, state: _FrameState | None) -> _FrameState:
        size = self._encoder.patch_size
        side = pixels.shape[-1] // size
        patches = pixels.reshape(3, side, size, side, size).transpose(1, 3, 0, 2, 4).reshape(side**2, -1)
        if state is None:
            activations = self._encoder.allocate_activations(len(patches))
            return _FrameState(
                patches, activations, self._encoder.update(pixels, np.arange(len(patches)), activations)
            )
        # Compare each patch with its pixels when it was last computed, so that a slow fade adds up. Also
        # recomputing its neighbours is a third more work, and measured no better.
        changed = np.flatnonzero(np.square(patches - state.patches).mean(1) > CHANGE_THRESHOLD**2)
        if len(changed):
            state.patches[changed] = patches[changed]
            state.embeddings = self._encoder.update(pixels, changed, state.activations)
        return state

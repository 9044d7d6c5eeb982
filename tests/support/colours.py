"""A scripted Answerer that really looks at each frame, and videos whose truth is their colours."""

import re

import numpy as np

from benchmarks.generated import write
from pipeline import Done, ModelIdentity, Text
from pipeline.events import TopLogprobs
from pipeline.store.pictures import PictureReader

COLOURS = {
    "tomato": (220, 30, 30),
    "lime": (30, 200, 30),
    "ocean": (30, 30, 220),
    "lemon": (230, 230, 20),
    "wall": (128, 128, 128),
}
FPS = 4


def coloured_video(path, *scenes, audio=None):
    """Each scene is (a name in COLOURS, seconds). A moving bar makes every frame a shot of its own."""
    frames = []
    for name, seconds in scenes:
        for _ in range(round(seconds * FPS)):
            frames.append(frame := np.full((48, 64, 3), COLOURS[name], np.uint8))
            frame[:6, len(frames) * 8 % 64 :][:, :8] = 0
    return write(path, frames, FPS, audio)


class ColourAnswerer:
    """It sees a tomato in a red frame, and so on. Any other question gets `reply`."""

    identity = ModelIdentity("tests/colours", "0", "scripted", "0", "CPU", "none")
    context = 8192

    def __init__(self, family):
        self.costs, self.pictures = family, None
        self.bias, self.margins = (
            0,
            {},
        )  # added to every margin; and margins for particular phrases on a tomato
        self.reply, self.wrong_captions = "The model's own words.", 0
        self.checks, self.prompts, self.is_blind = [], [], False

    def answer(self, request, stop):
        message = request.messages[-1]
        if asked := re.fullmatch(r"Is there (.*) in this image\? Answer yes or no\.", message.text):
            name = self._name(message)
            self.checks.append(asked[1])
            margin = 4 if asked[1].split()[-1] in (name, "light") else -3
            margin = -3 if self.is_blind else margin
            margin = (self.margins.get(asked[1], margin) if name == "tomato" else margin) + self.bias
            yield TopLogprobs(((" Yes", min(margin, 0)), (" No", min(-margin, 0))))
            text = "Yes" if margin > 0 else "No"
        elif "this image" in message.text:
            self.wrong_captions -= 1
            text = (
                "A unicorn"
                if self.wrong_captions >= 0
                else f"The image shows a {self._name(message)} on a plate"
            )
        else:
            self.prompts.append(request.messages)
            text = self.reply
        yield Text(text)
        yield Done(text, "stopped" if stop.is_set() else "end")

    def prefill(self, messages, stop):
        yield Done("", "end")

    def render(self, messages):
        return messages[-1].text

    def _name(self, message):
        read = PictureReader(self.pictures)
        colour = np.median(np.asarray(read(message.media[0], 0)), (0, 1))
        read.close()
        return min(COLOURS, key=lambda name: np.abs(colour - COLOURS[name]).sum())

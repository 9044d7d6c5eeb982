"""Compares real, unquantized weights at `exact` detail with transformers, from the file to the logits."""

from dataclasses import replace
from zlib import crc32

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from pipeline.conversation import Message
from pipeline.store.pictures import PictureReader
from tests.support.checkpoints import REAL_MODEL
from tests.support.events import answer
from tests.support.files import CAT, SCENES
from tests.support.internals import services_of
from tests.support.reference import Spy, reference_inputs, token_ids

TOLERANCE = 1e-3  # per logit; the logits span about 40

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["openvino", "torch"])
def model(request, load):
    model = load(backend=request.param, quantize="none")
    return replace(model, decoder=Spy(model.decoder))


@pytest.fixture(scope="module")
def reference():
    model = AutoModelForImageTextToText.from_pretrained(REAL_MODEL, dtype=torch.float32)
    results = {}

    def forward(tokens, pixels, keep):
        """Return the reference logits. They are cached for both back ends, since a tile takes seconds."""
        key = (*tokens, crc32(pixels.numpy().tobytes()))
        if key not in results:
            with torch.no_grad():
                inputs = {"input_ids": torch.tensor([tokens]), "pixel_values": pixels[None]}
                results[key] = model(**inputs, logits_to_keep=keep).logits[0]
        return results[key]

    return AutoProcessor.from_pretrained(REAL_MODEL), forward


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    """Return a photo so wide that it has a single row of tiles, since each tile takes seconds to encode."""
    path = tmp_path_factory.mktemp("strip") / "strip.png"
    Image.open(CAT).crop((0, 70, 451, 170)).save(path)
    return path


@pytest.fixture
def chat(chat_with, model, converted):
    return chat_with(model, frames=2, detail="exact", cache=converted, model_only=True)


def difference(chat, model, reference, done, reverse_frames=False, preamble=""):
    """Check the last turn's prompt, and return the largest error in the logits of its answer."""
    processor, forward = reference
    history = chat.history()

    read = PictureReader(services_of(chat).pictures)
    messages = []
    for turn in history.turns("chat"):
        messages.append(Message("user", preamble + turn.question, turn.media))
        messages.append(Message("assistant", turn.answer.answer, token_ids=turn.answer.token_ids))
    prompt, pixels = reference_inputs(processor, messages[:-1], read)
    assert token_ids(model.family.layout(messages[:-1], read), processor.image_token_id) == prompt
    assert len(prompt) == done.prompt_tokens

    pixels = torch.stack(pixels[::-1] if reverse_frames else pixels)
    expected = forward([*prompt, *done.token_ids[:-1]], pixels, len(done.token_ids))
    return np.abs(np.array(model.decoder.take(done)) - expected.numpy()).max()


def test_an_image(chat, model, reference, strip):
    done = answer(chat, "What is this?", [strip], max_tokens=4)
    assert difference(chat, model, reference, done) < TOLERANCE


def test_a_video_and_its_third_turn(chat, model, reference):
    done = answer(chat, "What happens?", [SCENES], max_tokens=6)
    assert difference(chat, model, reference, done) < TOLERANCE

    answer(chat, "What colour is the sky?", max_tokens=6)
    done = answer(chat, "Is there an animal?", max_tokens=6)
    assert done.cached_tokens > done.prompt_tokens - 20
    assert difference(chat, model, reference, done) < TOLERANCE


def test_an_image_and_a_video_together(chat, model, reference, strip):
    done = answer(chat, "What do they share?", [strip, SCENES], max_tokens=4)
    names = f"The files so far are, in order: {strip.name} (image), three-scenes.mp4 (video).\n\n"
    assert difference(chat, model, reference, done, preamble=names) < TOLERANCE


def test_the_comparison_notices_swapped_frames(chat, model, reference):
    done = answer(chat, "What happens?", [SCENES], max_tokens=4)
    assert difference(chat, model, reference, done, reverse_frames=True) > 100 * TOLERANCE

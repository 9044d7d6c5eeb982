"""What every Decoder must do. A new back end adds itself to BACKENDS."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText

from pipeline.backends.contracts import Row

BACKENDS = [("openvino", "none"), ("openvino", "int8"), ("openvino", "int4")]
TOKENS = np.random.default_rng(0).integers(100, 40_000, 100).tolist()


@pytest.fixture(scope="module", params=BACKENDS, ids="-".join)
def model(request, load, tiny_checkpoint):
    backend, quantize = request.param
    return load(tiny_checkpoint, backend=backend, quantize=quantize, kv_cache_mb=1)


@pytest.fixture
def decoder(model):
    return model.decoder


def row(decoder, tokens, blocks, past=0):
    return Row(decoder.embed(tokens[past:]), np.arange(past, len(tokens))[None], blocks, past)


def logits(decoder, tokens, blocks, past=0):
    return decoder.step([row(decoder, tokens, blocks, past)])[0]


def assert_same(model, a, b):
    # The quantized models keep their KV in 16 bits.
    tolerance = 1e-4 if model.identity.quantize == "none" else 0.003
    assert np.linalg.norm(a - b) < tolerance * np.linalg.norm(b)


def test_logits_follow_transformers(model, decoder, tiny_checkpoint):
    with torch.no_grad():
        reference = AutoModelForImageTextToText.from_pretrained(tiny_checkpoint)
        expected = reference(input_ids=torch.tensor([TOKENS])).logits[0, -1].numpy()
    correlation = np.corrcoef(logits(decoder, TOKENS, [0, 1, 2, 3]), expected)[0, 1]
    assert correlation > {"none": 0.999999, "int8": 0.995, "int4": 0.7}[model.identity.quantize]


def test_chunks_and_the_order_of_blocks_do_not_matter(model, decoder):
    whole = logits(decoder, TOKENS, [0, 1, 2, 3])
    for past, end in [(0, 7), (7, 64), (64, 65), (65, 99), (99, 100)]:
        chunked = logits(decoder, TOKENS[:end], [9, 4, 7, 5, 8], past)
    assert_same(model, chunked, whole)


def test_rows_of_mixed_lengths_share_a_step_and_a_block(model, decoder):
    other = TOKENS[:32] + TOKENS[:31:-1]
    alone = [logits(decoder, tokens, [0, 1, 2, 3]) for tokens in (other[:70], TOKENS[50:55], TOKENS[:41])]
    logits(decoder, TOKENS[:40], [4, 5])
    rows = [
        row(decoder, other[:70], [4, 6, 7], past=32),
        row(decoder, TOKENS[50:55], [8]),
        row(decoder, TOKENS[:41], [4, 5], past=40),
    ]
    for together, expected in zip(decoder.step(rows), alone, strict=True):
        assert_same(model, together, expected)


def test_saved_blocks_load_anywhere_and_what_lies_past_the_end_has_no_effect(decoder):
    logits(decoder, TOKENS[:40], [0, 1])
    saved = decoder.save_blocks([0, 1])
    expected = logits(decoder, TOKENS[:45], [0, 1], past=40)

    logits(decoder, TOKENS[::-1], [0, 1, 2, 3])
    decoder.load_blocks([6, 2], saved)
    logits(decoder, TOKENS[:40] + TOKENS[70:90], [6, 2], past=40)  # an answer that is then retried
    np.testing.assert_array_equal(logits(decoder, TOKENS[:45], [6, 2], past=40), expected)


def test_the_past_is_read_from_the_blocks(decoder):
    expected = logits(decoder, TOKENS[:40], [0, 1])
    logits(decoder, TOKENS[60:92], [0])
    assert np.linalg.norm(logits(decoder, TOKENS[:40], [0, 1], past=32) - expected) > 0.2 * np.linalg.norm(
        expected
    )

"""Tests which frames are selected from a video that is too long for its overview to cover evenly."""

import json
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from benchmarks.generated import backdrop, write
from pipeline.media import open_media, scan
from pipeline.media.sampling import choose_times
from pipeline.media.video import VideoSource
from tests.support.files import counting_video, write_video

SIZE = (96, 64)


def chosen(path, count):
    with closing(open_media(path, path.name)) as source:
        shots = scan.scan(source, 0, source.info.duration, lambda share: None)
        return choose_times(source, 0, source.info.duration, count, shots)


def room(seed, seconds, events, fps=2):
    """Yield the frames of a static, noisy scene in which a coloured block appears during each event."""
    random = np.random.default_rng(seed)
    view = np.asarray(backdrop(random, SIZE))
    blocks = [(random.integers(70), random.choice([0, 255], 3)) for _ in events]
    for time in np.arange(seconds * fps) / fps:
        frame = (view + random.normal(0, 1.5, view.shape)).clip(0, 255).astype(np.uint8)
        for (start, end), (x, colour) in zip(events, blocks, strict=True):
            if start <= time < end:
                frame[20:50, x : x + 16] = colour
        yield frame


def caught(events, times):
    return [any(start <= time < end for time in times) for start, end in events]


@pytest.mark.parametrize("seed", range(4))
def test_every_event_gets_a_frame_however_short(tmp_path, seed):
    random = np.random.default_rng(seed)
    starts = np.arange(6) * 100 + random.integers(5, 50, 6)
    events = list(zip(starts, starts + random.choice([1, 3, 40], 6), strict=True))
    assert all(caught(events, chosen(write(tmp_path / "room.mp4", room(seed, 600, events), 2), 12)))


def test_repeats_are_skipped_but_no_part_goes_without_a_frame(tmp_path):
    times = chosen(write(tmp_path / "still.mp4", room(0, 300, []), 2), 16)
    assert len(times) == 5
    assert max(b - a for a, b in pairwise([0, *times, 300])) < 100


def test_a_busy_start_does_not_take_every_frame(tmp_path):
    random = np.random.default_rng(0)
    frames = [*(np.asarray(backdrop(random, SIZE)) for _ in range(80)), *room(0, 260, [])]
    times = chosen(write(tmp_path / "busy.mp4", frames, 2), 12)
    assert len(times) == 12
    assert sum(time < 40 for time in times) > 6
    assert max(b - a for a, b in pairwise([*times, 300])) < 150


@pytest.mark.parametrize("name", ["long.mp4", "long.ts"])
def test_within_a_small_budget_the_packets_sizes_lead_to_an_event_between_keyframes(
    tmp_path, monkeypatch, name
):
    events = [(431, 434)]
    path = write(tmp_path / name, room(1, 600, events, 5), 5, g="50", sc_threshold="0")
    monkeypatch.setattr(scan, "DECODE_BUDGET", 800 * SIZE[0] * SIZE[1])
    decoded, decode = [], VideoSource._decode_next
    monkeypatch.setattr(VideoSource, "_decode_next", lambda source: decoded.append(1) or decode(source))
    assert caught(events, chosen(path, 8)) == [True]
    assert len(decoded) < 3000 / 2


def test_a_video_with_one_keyframe_is_still_seen_to_its_end(tmp_path, monkeypatch):
    events = [(280, 290)]
    path = write(tmp_path / "one.mp4", room(2, 300, events), 2, g="9999", sc_threshold="0")
    monkeypatch.setattr(scan, "DECODE_BUDGET", 1)
    assert caught(events, chosen(path, 8)) == [True]


def test_the_shots_that_are_kept_are_bounded_and_the_distinct_one_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_SHOTS", 10)
    images = [
        Image.new("RGB", SIZE, "red" if index == 77 else (60 + index % 30 * 4,) * 3) for index in range(200)
    ]
    with closing(open_media(write_video(tmp_path / "ramp.mp4", images, 2), "ramp")) as source:
        shots = scan.scan(source, 0, 100, lambda share: None)
    assert len(shots.times) == 10
    assert 38.5 in shots.times


@pytest.mark.parametrize("seconds", [0.1, 0.3, 4])
def test_a_video_of_any_length_can_be_scanned(tmp_path, seconds):
    assert 1 <= len(chosen(counting_video(tmp_path / "short.mp4", seconds), 2)) <= 2


@pytest.mark.parametrize(
    ("file", "count", "events"),
    [
        ("made/two_hours_red_card.mp4", 16, "[[5025, 5028]]"),
        (
            "content/one-by-one-person-detection.mp4",
            12,
            "[[10,18],[25,44],[52,68],[75,84],[95,118],[126,134]]",
        ),
    ],
)
def test_real_videos(shared_media, file, count, events):
    assert all(caught(json.loads(events), chosen(shared_media / file, count)))

import numpy as np

from pipeline.media.scan import Shots
from pipeline.media.sections import scene_starts


def shots_of(glances):
    starts = np.arange(len(glances), dtype=float)
    return Shots(starts, starts, np.array(glances, np.uint8))


def test_a_cut_between_black_bars_is_found():
    random = np.random.default_rng(0)
    first, second = (np.pad(random.integers(30, 255, 100), 150) for _ in range(2))
    assert scene_starts(shots_of([first] * 4 + [second] * 3), 7, 12) == [0, 4]


def test_someone_who_walks_in_is_not_a_cut():
    room = np.random.default_rng(0).integers(100, 255, 400)
    with_person = np.where(np.arange(400) < 80, 40, room)
    assert scene_starts(shots_of([room] * 4 + [with_person] * 3), 7, 12) == [0]

import threading

import pytest

from pipeline import AnswerSettings, FrametalkError, Settings
from pipeline.errors import StoppedError
from pipeline.models.loading import memory_needed
from pipeline.review.candidates import read_candidates
from pipeline.services import Services
from pipeline.store.caches import open_caches

TOML = """
[[candidates]]
name = "tuned"
model = "tuned"
max-tokens = 9

[[candidates]]
name = "coarse"
frames = 2
"""
YAML = "candidates:\r\n- {name: tuned, model: tuned, max_tokens: 9}\r\n- {name: coarse, frames: 2}"


def read(path, text):
    path.write_text(text, encoding="utf-8-sig")
    return read_candidates(path, Settings(model="served", adapter="lora", frames=8), AnswerSettings())


@pytest.mark.parametrize(("name", "text"), [("a.toml", TOML), ("a.yml", YAML)])
def test_a_candidate_inherits_the_commands_settings(tmp_path, name, text):
    (tmp_path / "tuned").mkdir()
    tuned, coarse = read(tmp_path / name, text)
    assert (tuned.settings.model, tuned.settings.adapter) == (str(tmp_path / "tuned"), None)
    assert (tuned.settings.frames, tuned.answering.max_tokens) == (8, 9)
    assert (coarse.settings.model, coarse.settings.adapter, coarse.settings.frames) == ("served", "lora", 2)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", TOML + "frame = 3", "candidate 2: frame is not a setting"),
        ("a.toml", TOML + "home = '/'", "home is not a setting"),
        ("a.toml", TOML + "quantize = 'int3'", "quantize cannot be 'int3'"),
        ("a.toml", TOML.replace("coarse", "tuned"), "Two candidates are called tuned"),
        ("a.toml", "frames = 3\n" + TOML, "frames stands outside"),
        ("a.toml", "[[candidates]\n", "line 1"),
        ("a.yaml", "candidates: [", "line 1"),
        ("a.yaml", "", "needs a list called candidates"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, text, cause):
    with pytest.raises(FrametalkError, match=cause):
        read(tmp_path / name, text)


def pool(budget):
    return Services(Settings(), model_budget=budget).models


def using(models, name, stop=None, on_progress=lambda progress: None, **fields):
    return models.using(Settings(model=name, **fields), name, stop or threading.Event(), on_progress)


def test_the_least_recently_used_model_makes_room(scripted_loader):
    models = pool(budget=2 * 10**6)
    models.pin(Settings(model="served"))
    for name, frames in [("a", 8), ("b", 8), ("a", 32), ("served", 4), ("c", 8), ("a", 8)]:
        with using(models, name, frames=frames):
            pass
    assert scripted_loader.loads == ["a", "b", "served", "c"]
    assert set(scripted_loader.decoders) == {"a", "served", "c"}


def test_a_model_in_use_is_waited_for_and_one_over_the_budget_is_refused(scripted_loader):
    models, stop = pool(budget=10**6), threading.Event()
    with (
        using(models, "a"),
        pytest.raises(StoppedError),
        using(models, "b", stop, lambda waiting: stop.set()),
    ):
        pass
    with pytest.raises(FrametalkError, match="b needs about 1 MB"), using(pool(budget=0), "b"):
        pass
    assert scripted_loader.loads == ["a"]


def test_the_estimate_is_near_the_size_of_the_converted_weights(real_model, converted):
    settings = Settings(model=real_model.identity.name, cache=converted)
    weights_cache, _ = open_caches(settings)
    label = {"name": real_model.identity.name, "quantize": "int8"}
    (entry,) = (e for e in weights_cache.entries() if label.items() <= e.label.items())
    weights = memory_needed(settings, weights_cache) - settings.kv_cache_mb * 10**6
    assert weights == pytest.approx(entry.size, rel=0.2)

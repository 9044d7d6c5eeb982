import errno
import os
import subprocess
import sys
import textwrap

import pytest

from pipeline import FrametalkError
from pipeline.store.media_cache import MediaCache
from pipeline.store.weights_cache import WeightsCache


def test_the_media_cache_drops_the_least_recently_used_to_stay_in_bounds(tmp_path):
    cache = MediaCache(tmp_path / "media", 1000)
    for age, name in enumerate("abc"):
        cache.put(name, "key", ".bin", name.encode() * 300)
        os.utime(next(cache.root.glob(f"{name}/*")), (age, age))
    cache.get("a", "key", ".bin")
    cache.put("d", "key", ".bin", b"d" * 300)
    assert [name for name in "abcd" if cache.get(name, "key", ".bin")] == ["a", "c", "d"]
    assert (cache.size(), (cache.root / "b").exists()) == (900, False)


def test_trimming_spares_an_entry_that_is_being_written_but_not_an_abandoned_one(tmp_path):
    cache = MediaCache(tmp_path / "media", 1000)
    with cache.creating("a", "slow", ".bin") as path:
        (abandoned := path.with_stem("killed")).write_bytes(b"k")
        os.utime(abandoned, (0, 0))
        path.write_bytes(b"a" * 300)
        cache.put("a", "too large", ".bin", b"b" * 2000)
    assert (cache.get("a", "slow", ".bin"), abandoned.exists()) == (b"a" * 300, False)


def use(cache, key, builds, size=100):
    def build(folder):
        builds.append(key)
        (folder / "weights.bin").write_bytes(b"w" * size)

    with cache.use(key, {"name": key}, build, lambda: None) as folder:
        return folder


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "weights.bin").write_bytes(b"w" * 99 + b"x"),
        lambda folder: (folder / "weights.bin").unlink(),
        lambda folder: (folder / "manifest.json").write_text("{"),
    ],
    ids=["flipped", "missing", "manifest"],
)
def test_converted_weights_are_built_once_and_again_when_damaged(tmp_path, damage):
    cache, builds = WeightsCache(tmp_path, 1000), []
    use(cache, "a", builds)
    damage(use(cache, "a", builds))
    assert builds == ["a"]
    assert (use(cache, "a", builds) / "weights.bin").read_bytes() == b"w" * 100


def test_old_weights_are_evicted_but_never_those_in_use(tmp_path):
    cache = WeightsCache(tmp_path, 250)
    for age, key in enumerate("ab"):
        os.utime(use(cache, key, []) / "manifest.json", (age, age))
    use(cache, "c", [])
    assert [entry.label["name"] for entry in cache.entries()] == ["c", "b"]
    assert use(cache, "huge", [], size=999).exists()


def test_a_full_disk_during_a_build_is_one_sentence_and_leaves_nothing(tmp_path):
    def build(folder):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    cache = WeightsCache(tmp_path / "weights", 1000)
    with pytest.raises(FrametalkError, match="the disk is full"), cache.use("a", {}, build, lambda: None):
        pass
    assert list(cache.root.glob("*/")) == []


def start_builder(root):
    """Start a process that builds a cache entry and prints its state. The build ends on a line of input."""
    code = """
        import pathlib, sys
        from pipeline.store.weights_cache import WeightsCache

        def build(folder):
            (folder / "first").touch(exist_ok=False)
            print("building", flush=True)
            input()
            (folder / "second").touch()

        cache = WeightsCache(pathlib.Path(sys.argv[1]), 999)
        with cache.use("a", {}, build, lambda: print("waiting", flush=True)) as f:
            print(*sorted(path.name for path in f.iterdir()), flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), root]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("killed", [False, True])
def test_a_second_start_waits_for_the_first_and_takes_over_if_it_is_killed(tmp_path, killed):
    with start_builder(tmp_path) as first:
        assert first.stdout.readline() == "building\n"
        with start_builder(tmp_path) as second:
            assert second.stdout.readline() == "waiting\n"
            first.kill() if killed else first.communicate("\n")
            assert second.communicate("\n")[0] == "building\n" * killed + "first manifest.json second\n"


def test_a_read_only_cache_serves_what_it_has_and_says_why_it_cannot_build(tmp_path, monkeypatch):
    cache, builds = WeightsCache(tmp_path, 1000), []
    use(cache, "a", builds)

    def read_only(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as patch:  # permissions would not stop root
        patch.setattr(os, "open", read_only)
        patch.setattr(os, "utime", read_only)
        assert use(cache, "a", builds) == tmp_path / "a"
        with pytest.raises(FrametalkError, match="read-only file system"):
            use(cache, "b", builds)
    assert builds == ["a"]

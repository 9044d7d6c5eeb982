"""Measures the time and memory of frame selection on 6 and 60 minutes of 720p video.

Run `python -m benchmarks.choosing_frames` on an idle machine. The video repeats one noisy, panning minute.
Once, between two keyframes, a card covers a ninth of the frame for three seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from benchmarks.generated import backdrop, write
from benchmarks.timing import in_new_process

FPS = 30
CARD_SECONDS = (22, 25)  # from the start of the minute that has the card
X264 = {"g": "300", "sc_threshold": "0", "b": "2500k"}


def minute_of_frames(has_card: bool) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    scene = np.asarray(backdrop(random, (1400, 720))) // 8 * 7
    grain = random.integers(0, 14, (11, 720, 1280, 1), np.uint8)
    for index in range(60 * FPS):
        left = int(60 + 60 * np.sin(2 * np.pi * index / (60 * FPS)))
        frame = scene[:, left : left + 1280] + grain[index % len(grain)]
        if has_card and CARD_SECONDS[0] <= index / FPS < CARD_SECONDS[1]:
            frame[240:480, 420:846] = (220, 20, 20)
        yield frame


def make_videos(folder: Path) -> None:
    without_card, with_card = [
        write(folder / f"{has_card}.mp4", minute_of_frames(has_card), FPS, None, **X264)
        for has_card in (False, True)
    ]
    for minutes in (6, 60):
        with av.open(folder / f"{minutes}.mp4", "w") as output, av.open(without_card) as first:
            stream = output.add_stream_from_template(first.streams.video[0])
            for number in range(minutes):
                with av.open(with_card if number == minutes * 2 // 3 else without_card) as clip:
                    for packet in clip.demux():
                        if packet.pts is not None and packet.dts is not None:
                            shift = int(60 * number / packet.time_base)
                            packet.pts, packet.dts, packet.stream = (
                                packet.pts + shift,
                                packet.dts + shift,
                                stream,
                            )
                            output.mux(packet)


def time_look_command(path: Path) -> tuple[float, float, list[float]]:
    """Run `frametalk look`. Return (its seconds, its peak megabytes, the times of the selected frames)."""
    command = [
        sys.executable,
        "-c",
        "from ui.cli import main; main()",
        "look",
        str(path),
        "--json",
        "--frames",
        "16",
    ]
    started = time.perf_counter()
    with subprocess.Popen([*command, "--out", str(path.with_suffix(""))], stdout=subprocess.PIPE) as process:
        assert process.stdout
        frames = json.loads(process.stdout.read())["frames"]
        usage = os.wait4(process.pid, 0)[2]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, megabytes, [frame["time"] for frame in frames]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        in_new_process(make_videos, Path(name))  # a child starts with its parent's peak memory
        print("| Minutes | File, MB | Seconds | Peak memory, MB | Card shown |\n|---|---|---|---|---|")
        for minutes in (6, 60):
            seconds, megabytes, times = time_look_command(path := Path(name, f"{minutes}.mp4"))
            found = any(CARD_SECONDS[0] <= at - minutes * 2 // 3 * 60 < CARD_SECONDS[1] for at in times)
            size = path.stat().st_size / 1e6
            print(
                f"| {minutes} | {size:.0f} | {seconds:.1f} | {megabytes:.0f} | {'yes' if found else 'no'} |"
            )


if __name__ == "__main__":
    main()

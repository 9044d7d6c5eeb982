"""Frametalk beside plain transformers, on the same frames: `python -m benchmarks.versus_transformers`.

Each run of each side is a new process, and the sides take turns. Run it with nothing else running.
"""

import argparse
import os
import platform
import statistics
import tempfile
from pathlib import Path

from benchmarks.sides import Figures, prepare, run_frametalk, run_transformers
from benchmarks.timing import in_new_process, spread
from pipeline.settings import DEFAULT_MODEL

DEFAULT_VIDEO = Path(__file__).parents[2] / "shared" / "media" / "content" / "sample_demo_1.mp4"

# Label, field, and whether more is better.
ROWS = [
    ("Cold first token, s", "cold_ttft_s", False),
    ("Follow-up first token, s", "follow_up_ttft_s", False),
    ("Decoding, tokens/s", "tokens_per_s", True),
    ("Peak memory, GB", "peak_memory_gb", False),
]


def report(ours: list[Figures], theirs: list[Figures]) -> None:
    print("| | Frametalk | transformers | Ratio of medians |\n|---|---|---|---|")
    for label, field, more_is_better in ROWS:
        a, b = ([getattr(run, field) for run in runs] for runs in (ours, theirs))
        ratio = statistics.median(a) / statistics.median(b)
        print(f"| {label} | {spread(a)} | {spread(b)} | {ratio if more_is_better else 1 / ratio:.3g}x |")
    print()
    for name, runs in (("Frametalk", ours), ("transformers", theirs)):
        print(f"{name}: prompt tokens {runs[0].prompt_tokens}, frames encoded {runs[0].frames_encoded}")
        print(f"  {runs[0].answers}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path, default=DEFAULT_VIDEO)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if not options.video.is_file():
        parser.error(f"{options.video} does not exist; name a video")

    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(prepare, options.model, Path(folder))
        for _ in range(options.runs):
            ours.append(in_new_process(run_frametalk, options.model, options.video, Path(folder)))
            theirs.append(in_new_process(run_transformers, options.model, options.video, ours[0].times))
    print(f"\n{options.model}, {options.video.name}, {len(ours[0].times)} frames")
    print(f"{platform.machine()}, {os.cpu_count()} cores; median (range) of {options.runs} runs\n")
    report(ours, theirs)


if __name__ == "__main__":
    main()

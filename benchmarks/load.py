"""Load-tests a real server with many kinds of client, some of which disconnect early.

Run `python -m benchmarks.load`. It fails if an answer reaches the wrong client, if a request fails or hangs,
if the server's memory keeps growing, or if a short question has to wait.
"""

import argparse
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks import load_clients as kinds
from benchmarks import load_media
from benchmarks.load_clients import WORDS, Client
from benchmarks.programs import running
from pipeline import Settings
from pipeline.settings import DEFAULT_MODEL

Kind = Callable[[Client], None]

# One entry for each API key.
VISITORS: list[Kind] = [
    *[kinds.chat] * 16,
    *[kinds.huge_photo] * 3,
    *[kinds.long_answer] * 2,
    *(kinds.large_video, kinds.speech, kinds.review, kinds.greedy, kinds.short_question),
]
GREEDY_REQUESTS = 32  # at once; it is all that the server allows one visitor
MAX_GROWTH = 0.05  # of memory, from the run's second quarter to its last
MAX_MEMORY_MB = 4500
MAX_SHORT_QUESTION_SECONDS = 3  # to the first token, at the 99th percentile


def metrics(url: str) -> dict[str, float]:
    text = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {WORDS[0]}"}).text
    return {name: float(value) for name, value in re.findall(r"^frametalk_(\w+) (\S+)", text, re.MULTILINE)}


def run_clients(
    url: str, server: psutil.Process, minutes: float
) -> tuple[dict[Kind, list[Client]], list[float]]:
    """Return the finished clients by kind, and the server's memory in MB at each second."""
    kinds.short_question(Client(url, WORDS[0], 0, random.Random(0)))  # this caches its photo
    until, memory = time.monotonic() + 60 * minutes, []
    clients: dict[Kind, list[Client]] = {kind: [] for kind in VISITORS}
    for kind, word in zip(VISITORS, WORDS, strict=True):
        for copy in range(GREEDY_REQUESTS if kind is kinds.greedy else 1):
            clients[kind].append(Client(url, word, until, random.Random(f"{word} {copy}")))
    with ThreadPoolExecutor(len(VISITORS) + GREEDY_REQUESTS) as threads:
        runs = [threads.submit(client.repeat, kind) for kind in clients for client in clients[kind]]
        while time.monotonic() < until:
            memory.append(server.memory_info().rss / 1e6)
            time.sleep(1)
        for run in runs:
            run.result()
    return clients, memory


def report(clients: dict[Kind, list[Client]], memory: list[float], counts: dict[str, float]) -> list[str]:
    """Print the figures, and return the names of the checks that failed."""
    outcomes, first_tokens = Counter[str](), {}
    for kind, group in clients.items():
        outcomes += (own := sum((client.outcomes for client in group), Counter[str]()))
        first_tokens[kind] = times = [seconds for client in group for seconds in client.first_tokens]
        print(f"{kind.__name__}: {dict(own)}")
        if times:
            median, high, longest = np.percentile(times, [50, 99, 100])
            print(f"  first token, s: median {median:.1f}, 99th percentile {high:.1f}, longest {longest:.1f}")
    quarters = [statistics.median(quarter) for quarter in np.array_split(memory, 4)]
    still_queued = counts["queue_waiting"] + counts["queue_running"] + counts["background_tasks"]
    print(f"in all: {dict(outcomes)}")
    print(f"left in the queue: {still_queued:.0f}")
    print(
        f"prompt tokens from a cache: {counts['cache_hit_tokens_total'] / counts['prompt_tokens_total']:.0%}"
    )
    print(f"memory by quarter, MB: {', '.join(f'{size:.0f}' for size in quarters)}; peak {max(memory):.0f}")
    checks = {
        **{name: outcomes[name] for name in ("crossed", "failed", "hanging")},
        "left in the queue": still_queued,
        "growing memory": quarters[3] > quarters[1] * (1 + MAX_GROWTH),
        "too much memory": max(memory) > MAX_MEMORY_MB,
        "slow short questions": np.percentile(first_tokens[kinds.short_question], 99)
        > MAX_SHORT_QUESTION_SECONDS,
    }
    return [name for name, has_failed in checks.items() if has_failed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a checkpoint folder")
    parser.add_argument("--minutes", type=float, default=30, help="how long the clients keep asking")
    options = parser.parse_args()
    load_media.large_video(), load_media.huge_photo("JPEG"), load_media.huge_photo("PNG")
    keys = [argument for word in WORDS for argument in ("--api-key", word)]
    with tempfile.TemporaryDirectory() as folder:
        # The media cache starts empty, so that each run does the same work. The converted model is shared.
        (weights := Settings().cache / "weights").mkdir(parents=True, exist_ok=True)
        (Path(folder) / "weights").symlink_to(weights)
        settings = Settings(model=options.model, home=Path(folder) / "home", cache=Path(folder))
        with running(settings, "serve", "--port", "0", *keys) as server:
            assert server.stdout
            url = server.stdout.readline().split()[-1]
            assert "ready" in server.stdout.readline()
            clients, memory = run_clients(url, psutil.Process(server.pid), options.minutes)
            time.sleep(10)  # lets the server notice the last disconnects
            counts = metrics(url)
    if failed := report(clients, memory, counts):
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

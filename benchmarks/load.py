"""Load-tests a real server with many clients, some of which disconnect early.

Run `python -m benchmarks.load`. It fails if an answer reaches the wrong client, if a request fails or hangs,
or if the server's memory keeps growing.
"""

import argparse
import base64
import io
import json
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil
from PIL import Image

from assets import ASSETS
from benchmarks.programs import running
from pipeline import Settings
from pipeline.settings import DEFAULT_MODEL

# Each client asks about its own word, so the word in an answer shows which client the answer was for.
WORDS = (
    *("anchor", "banjo", "cactus", "dolphin", "emerald", "falcon", "glacier", "harbor"),
    *("igloo", "jungle", "kettle", "lantern", "magnet", "nutmeg", "octopus", "pyramid"),
)
EXAMPLES = ("three-scenes.mp4", "cat.jpg", "coffee.jpg")
HANGING_SECONDS = 300
HANG_UP_SHARE = 0.25
MAX_GROWTH = 0.05  # of memory, from the run's third quarter to its last

Json = dict[str, Any]


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    first_tokens: list[float] = field(default_factory=list)


def media(rng: random.Random) -> list[Json]:
    """Return a message's media parts: none, a file that other clients send too, or an uncached photo."""
    kind = rng.choice([None, "new", *EXAMPLES])
    if kind is None:
        return []
    data = (ASSETS / "examples" / (EXAMPLES[1] if kind == "new" else kind)).read_bytes()
    if kind == "new":
        Image.open(io.BytesIO(data)).rotate(rng.uniform(0, 360)).save(buffer := io.BytesIO(), "JPEG")
        data = buffer.getvalue()
    return [{"type": "video_url", "video_url": {"url": base64.b64encode(data).decode()}}]


def converse(url: str, word: str, until: float) -> Tally:
    tally, rng, other_words = Tally(), random.Random(word), set(WORDS) - {word}
    messages: list[Json] = []
    while time.monotonic() < until:
        messages = messages if len(messages) == 2 else []  # two turns per chat
        question = {"type": "text", "text": f'Write one sentence that begins with the word "{word}".'}
        request_messages = [
            *messages,
            {"role": "user", "content": [*([] if messages else media(rng)), question]},
        ]
        hang_up = rng.choice(["waiting", "reading"]) if rng.random() < HANG_UP_SHARE else None
        try:
            text = answer(url, request_messages, hang_up, rng, tally)
        except httpx.TimeoutException:
            tally.outcomes["hung up" if hang_up == "waiting" else "hanging"] += 1
        except (httpx.HTTPError, KeyError) as error:
            tally.outcomes["failed"] += 1
            print(repr(error), file=sys.stderr)
        else:
            answer_words = set(re.findall(r"[a-z]+", (text or "").lower()))
            tally.outcomes["hung up" if text is None else "answered"] += 1
            tally.outcomes.update(
                {"with their own word": word in answer_words, "crossed": bool(answer_words & other_words)}
            )
            messages = [*request_messages, {"role": "assistant", "content": text}] if text else []
    return tally


def answer(
    url: str, messages: list[Json], hang_up: str | None, rng: random.Random, tally: Tally
) -> str | None:
    """Stream an answer and return its text, or None if the client disconnects after the first token."""
    request, text, started = {"messages": messages, "stream": True, "max_tokens": 32}, "", time.monotonic()
    timeout = rng.uniform(0.05, 3) if hang_up == "waiting" else HANGING_SECONDS
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=request, timeout=timeout) as response:
        response.raise_for_status()
        tally.first_tokens.append(time.monotonic() - started)  # headers come with the first token
        for line in response.iter_lines():
            if line == "data: [DONE]":
                return text
            if hang_up == "reading":
                return None
            text += json.loads(line[6:])["choices"][0]["delta"].get("content", "") if line else ""
    raise httpx.ReadError("the stream ended early")


def metrics(url: str) -> dict[str, float]:
    lines = re.findall(r"^frametalk_(\w+) (\S+)", httpx.get(f"{url}/metrics").text, re.MULTILINE)
    return {name: float(value) for name, value in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a checkpoint folder")
    parser.add_argument("--minutes", type=float, default=10, help="how long the clients keep asking")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        running(Settings(model=options.model, home=Path(home)), "serve", "--port", "0") as server,
        ThreadPoolExecutor(len(WORDS)) as threads,
    ):
        assert server.stdout
        url = server.stdout.readline().split()[-1]
        assert "ready" in server.stdout.readline()
        started, memory = time.monotonic(), []
        until = started + 60 * options.minutes
        clients = [threads.submit(converse, url, word, until) for word in WORDS]
        while time.monotonic() < until:
            memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
            time.sleep(1)
        tallies, seconds = [client.result() for client in clients], time.monotonic() - started
        time.sleep(10)  # lets the server notice the last disconnects
        counts = metrics(url)

    outcomes = sum((tally.outcomes for tally in tallies), Counter[str]())
    ttfts = [ttft for tally in tallies for ttft in tally.first_tokens]
    quarters = [
        statistics.median(memory[n * len(memory) // 4 : (n + 1) * len(memory) // 4]) for n in range(4)
    ]
    still_queued = counts["queue_waiting"] + counts["queue_running"]
    for name in ("answered", "with their own word", "crossed", "hung up", "failed", "hanging"):
        print(f"{name}: {outcomes[name]}")
    print(f"left in the queue: {still_queued:.0f}")
    print(f"answers a minute: {60 * outcomes['answered'] / seconds:.1f}")
    print(f"first token, s: median {statistics.median(ttfts):.1f}, longest {max(ttfts):.1f}")
    print(
        f"prompt tokens from a cache: {counts['cache_hit_tokens_total'] / counts['prompt_tokens_total']:.0%}"
    )
    print(f"memory by quarter, MB: {', '.join(f'{size:.0f}' for size in quarters)}")
    is_growing = quarters[3] > quarters[2] * (1 + MAX_GROWTH)
    sys.exit(
        bool(outcomes["crossed"] or outcomes["failed"] or outcomes["hanging"] or still_queued or is_growing)
    )


if __name__ == "__main__":
    main()

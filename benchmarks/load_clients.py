"""The clients of the load test. Each kind is a function that makes one round of requests."""

import base64
import json
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx

from benchmarks import load_media

# Each client asks about its own word, so the word in an answer shows which client the answer was for.
WORDS = (
    *("anchor", "banjo", "cactus", "dolphin", "emerald", "falcon", "glacier", "harbor"),
    *("igloo", "jungle", "kettle", "lantern", "magnet", "nutmeg", "octopus", "pyramid"),
    *("quiver", "raccoon", "saddle", "tulip", "umbrella", "volcano", "walrus", "xylophone"),
    *("yogurt", "zebra"),
)
EXAMPLES = ("three-scenes.mp4", "cat.jpg", "coffee.jpg")
HANGING_SECONDS = 300
HANG_UP_SHARE = 0.25

Json = dict[str, Any]


@dataclass
class Client:
    url: str
    word: str  # also its API key
    until: float
    rng: random.Random
    outcomes: Counter[str] = field(default_factory=Counter)
    first_tokens: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Making a client takes CPU time from the server. Its connections are not reused, because the server
        # closes an idle one after five seconds, which can cross with the next request.
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.word}"},
            timeout=HANGING_SECONDS,
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def repeat(self, one_round: Callable[["Client"], None]) -> None:
        while time.monotonic() < self.until:
            try:
                one_round(self)
            except httpx.TimeoutException:
                self.outcomes["hanging"] += 1
            except (httpx.HTTPError, KeyError) as error:
                self.outcomes["failed"] += 1
                print(one_round.__name__, repr(error), file=sys.stderr)
                time.sleep(1)  # otherwise one refusal would be counted hundreds of times

    def question(self, *files: bytes) -> Json:
        parts = [{"type": "video_url", "video_url": base64.b64encode(file).decode()} for file in files]
        text = f'Write one sentence that begins with the word "{self.word}".'
        return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}

    def ask(self, *messages: Json, hang_up: str | None = None, **options: object) -> str | None:
        """Return the answer, or None after hanging up, and count whose word it has."""
        text = self.stream({"messages": messages, "max_tokens": 32, **options}, hang_up)
        words = set(re.findall(r"[a-z]+", (text or "").lower()))
        self.outcomes["with their own word"] += self.word in words
        self.outcomes["crossed"] += bool(words & (set(WORDS) - {self.word}))
        return text

    def stream(self, request: Json, hang_up: str | None = None) -> str | None:
        """`hang_up` says when to disconnect: while "waiting", while "reading", or "at the end" of the run."""
        timeout = self.rng.uniform(0.05, 3) if hang_up == "waiting" else HANGING_SECONDS
        try:
            text = self._read(request, timeout, hang_up)
        except httpx.TimeoutException:
            if hang_up != "waiting":
                raise
            text = None
        self.outcomes["hung up" if text is None else "answered"] += 1
        return text

    def _read(self, request: Json, timeout: float, hang_up: str | None) -> str | None:
        body, text, started = request | {"stream": True}, "", time.monotonic()
        with self.http.stream("POST", "/v1/chat/completions", json=body, timeout=timeout) as response:
            response.raise_for_status()
            self.first_tokens.append(time.monotonic() - started)  # headers come with the first token
            for line in response.iter_lines():
                if line == "data: [DONE]":
                    return text
                if hang_up == "reading" or (hang_up == "at the end" and time.monotonic() > self.until):
                    return None
                text += json.loads(line[6:])["choices"][0]["delta"].get("content", "") if line else ""
        raise httpx.ReadError("the stream ended early")


def chat(client: Client) -> None:
    """Ask two questions about no file, a file that other clients send too, or an uncached photo."""
    rng, messages = client.rng, list[Json]()
    kind = rng.choice([None, "new", *EXAMPLES])
    if kind == "new":
        files = [load_media.turned_photo(rng)]
    else:
        files = [(load_media.EXAMPLES / kind).read_bytes()] if kind else []
    for question in (client.question(*files), client.question()):
        hang_up = rng.choice(["waiting", "reading"]) if rng.random() < HANG_UP_SHARE else None
        if not (text := client.ask(*messages, question, hang_up=hang_up)):
            return
        messages += [question, {"role": "assistant", "content": text}]


def large_video(client: Client) -> None:
    """Send a new 40 MB video, and then twice again, as a client that resends its history does."""
    question = client.question(load_media.uncached(load_media.large_video(), client.rng))
    for _ in range(3):
        client.ask(question)


def huge_photo(client: Client) -> None:
    photo = load_media.huge_photo(client.rng.choice(["JPEG", "PNG"]))
    client.ask(client.question(load_media.uncached(photo, client.rng)))


def long_answer(client: Client) -> None:
    message = {"role": "user", "content": f"Write a long essay about the year {client.rng.randrange(2000)}."}
    client.stream({"messages": [message], "max_tokens": 8000}, "at the end")


def speech(client: Client) -> None:
    video = load_media.spoken_video(f"The meeting is in room {client.rng.randrange(1000)}.")
    client.ask(client.question(video), speech=True)


def greedy(client: Client) -> None:
    client.ask(client.question(), max_tokens=8)


def short_question(client: Client) -> None:
    """Ask a new short question about a photo that is cached, and rest for a moment."""
    question = client.question((load_media.EXAMPLES / "cat.jpg").read_bytes())
    question["content"][-1]["text"] = f"Are there more than {client.rng.randrange(1000)} animals?"
    client.stream({"messages": [question], "max_tokens": 1})
    time.sleep(client.rng.uniform(0, 2))


def review(client: Client) -> None:
    """Run a suite of two questions about a new photo, and delete the run."""
    http = client.http
    photo = load_media.turned_photo(client.rng)
    upload = http.post("/page/uploads?name=a.jpg", content=photo).raise_for_status().json()["id"]
    order = {
        "title": "Load",
        "candidates": re.findall(r'name="candidate" value="([^"]+)"', http.get("/review/").text),
        "questions": "What animal is this? Answer in one word.\nIs it indoors? Answer yes or no.",
        "paths": ["a.jpg"],
        "uploads": {"a.jpg": upload},
    }
    review_id = http.post("/review/runs", json=order).raise_for_status().json()
    answers_seen = {0: time.monotonic()}
    while (state := http.get("/review/list").raise_for_status().json()[0])["running"]:
        if time.monotonic() - answers_seen.setdefault(state["done"], time.monotonic()) > HANGING_SECONDS:
            break
        time.sleep(1)
    http.delete(f"/review/{review_id}").raise_for_status()
    is_failed = state["errors"] or state["done"] < state["total"]
    client.outcomes["hanging" if state["running"] else "failed" if is_failed else "answered"] += 1

"""A conversation to a remote model: the frames are chosen here, and go as images."""

import base64
import io
import json
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from pipeline.answerers.remote.client import Server
from pipeline.conversation import MediaInfo, Message, ModelIdentity, Shown
from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, Progress, Text
from pipeline.media.source import fitted
from pipeline.planning.budget import Budget
from pipeline.runtime.blocking_stream import relayed
from pipeline.settings import DEFAULT_MODEL, AnswerSettings, Settings
from pipeline.store.pictures import PictureReader, Pictures
from pipeline.strings import clock, well_formed

USUAL_CONTEXT = 16_384  # where the server does not say
EDGES = {"fast": (384, 768), "balanced": (768, 1536), "exact": (None, None)}  # of a frame, and of a photo
LOCAL_ONLY = ("adapter", "delta", "chat_template")


class Estimates:
    """The server's tokenizer is not here. If these fall short, the server says so itself."""

    message_tokens = 8
    frame_edge = 0
    most_frames: int | None = None

    def tiles(self, info: MediaInfo, limit: int) -> tuple[int, int]:
        return 1, 1

    def text_tokens(self, text: str) -> int:
        return len(text.encode()) // 3 + 1

    def media_tokens(self, shown: Shown) -> int:
        return 256 * (len(shown.times) or 4)


class _Delta(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    delta: _Delta = _Delta()
    finish_reason: str | None = None


class _Cached(BaseModel):
    cached_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Cached | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


class RemoteAnswerer:
    def __init__(self, settings: Settings, pictures: Pictures) -> None:
        given = [name for name in LOCAL_ONLY if getattr(settings, name)] + ["quantize"] * (
            settings.quantize != "auto"
        )
        if given:
            raise FrametalkError(
                f"--{given[0].replace('_', '-')} is not for a remote model; set it on its server."
            )
        self._server, self._pictures, self._edges = Server(settings), pictures, EDGES[settings.detail]
        models, name = self._server.models(), settings.model
        if name == DEFAULT_MODEL and len(models) == 1:
            (name,) = models
        if name not in models:
            raise self._server.failure(
                f"has no model {name}; give --model one of {', '.join([*models][:10])}"
            )
        context = settings.context or models[name].get("max_model_len")
        self.identity = ModelIdentity(name, "unknown", "remote", "unknown", self._server.url, "as served")
        self.budget = Budget(Estimates(), context if isinstance(context, int) else USUAL_CONTEXT)

    def answer(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int] = (),
    ) -> Generator[Event, None, None]:
        with closing(PictureReader(self._pictures)) as read:
            sent = _messages(messages, lambda shown, number: self._image(read, shown, number))
        request = {"model": self.identity.name, "messages": sent, **_sampling(settings)}
        request |= {"stream": True, "stream_options": {"include_usage": True}}
        yield Progress("Asking the server")

        text, times, reason, usage = "", [], None, _Usage()
        failure: FrametalkError | None = None
        try:
            with closing(relayed(self._server.stream(request), stop)) as chunks:
                for chunk in map(_Chunk.model_validate, chunks):
                    usage = chunk.usage or usage
                    for choice in (chunk.choices or [])[:1]:
                        reason, piece = (
                            choice.finish_reason or reason,
                            well_formed(choice.delta.content or ""),
                        )
                        if piece := piece if text else piece.lstrip():
                            text += piece
                            times.append(time.perf_counter())
                            yield Text(piece)
        except ValidationError:
            failure = self._server.failure("does not answer as OpenAI's API does")
        except FrametalkError as error:
            failure = error
        if not (reason or failure or stop.is_set()):
            failure = self._server.failure("broke off its answer")

        done = _done(text, usage, [time - started for time in times])
        if reason not in (None, "stop"):
            yield Notice(f"The answer was cut off; the server's reason is {reason}.")
        if failure or not reason:
            done = replace(done, finish="error" if failure else "stopped")
        yield replace(done, finish="length") if reason == "length" else done
        if failure:
            raise failure

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        yield from ()  # nothing leaves this machine before Send

    def render(self, messages: Sequence[Message]) -> str:
        """The server's template is not known, so these are the messages as they are sent."""
        return json.dumps(_messages(messages, lambda shown, number: "…"), ensure_ascii=False)

    def _image(self, read: PictureReader, shown: Shown, number: int) -> str:
        image, edge = read(shown, number), self._edges[not shown.times]
        form = "jpeg" if edge else "png"
        image.resize(fitted(*image.size, edge)).save(buffer := io.BytesIO(), form, quality=92)
        return f"data:image/{form};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _messages(messages: Sequence[Message], url: Callable[[Shown, int], str]) -> list[dict[str, Any]]:
    sent = []
    for message in messages:
        parts: list[dict[str, Any]] = []
        for shown in message.media:
            for number in range(len(shown.times) or 1):
                parts.append({"type": "image_url", "image_url": {"url": url(shown, number)}})
            if shown.times:
                times = ", ".join(map(clock, shown.labels))
                parts.append({"type": "text", "text": f"These are frames of a video, at {times}.\n"})
        content = [*parts, {"type": "text", "text": message.text}] if parts else message.text
        sent.append({"role": message.role, "content": content})
    return sent


def _sampling(settings: AnswerSettings) -> dict[str, Any]:
    """Only what was changed of the rest, since a strict server refuses the names that it does not know."""
    always = {"max_tokens", "temperature", "top_p"}
    fields = settings.model_dump(include=always) | settings.model_dump(
        exclude={"system"}, exclude_defaults=True
    )
    return fields | (
        {"repeat_penalty": settings.repetition_penalty} if "repetition_penalty" in fields else {}
    )


def _done(text: str, usage: _Usage, seconds: Sequence[float]) -> Done:
    tokens = usage.completion_tokens or len(seconds)
    return Done(
        text,
        "end",
        ttft_s=seconds[0] if seconds else None,
        tokens_per_s=(tokens - 1) / (seconds[-1] - seconds[0]) if len(seconds) > 1 else None,
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=(usage.prompt_tokens_details or _Cached()).cached_tokens or 0,
        remote_tokens=tokens,
    )

"""Implements the OpenAI-compatible routes /v1/chat/completions and /v1/models."""

import json
import secrets
import threading
import time
from collections.abc import AsyncIterator, Generator
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.types import Receive

from pipeline import Done, Event, Text
from pipeline.owner import Owner
from ui.api.schema import ChatRequest
from ui.api.service import ApiService
from ui.server.auth import owner_of
from ui.server.errors import api_error, report, with_request_id

Json = dict[str, Any]

STOPPED = "The server stopped before the answer was finished."


def completion_routes(service: ApiService) -> APIRouter:
    router, started = APIRouter(prefix="/v1"), int(time.time())

    @router.get("/models")
    async def list_models() -> Json:
        """List the one model that this server runs."""
        model = {"id": service.model_name, "object": "model", "created": started, "owned_by": "frametalk"}
        return {"object": "list", "data": [model | {"max_model_len": service.chat.runner().answerer.context}]}

    @router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
    async def complete_chat(request: Request, body: ChatRequest) -> Response:
        """Answer the last message, either in one response or as a stream of server-sent events."""
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": service.model_name,
        }
        pieces = _pieces(service, owner_of(request), request.receive, body)
        # Wait for the first piece before sending any header, so that a bad request gets an error status.
        first = await anext(pieces)
        if body.stream:
            events = _events(head, first, pieces, body.stream_options.include_usage)
            headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
            return StreamingResponse(events, media_type="text/event-stream", headers=headers)
        *_, done = first, *[piece async for piece in pieces]
        assert isinstance(done, Done)
        message = {"role": "assistant", "content": done.answer, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(done)}
        completion = {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(done),
            "notices": done.notices,
        }
        return JSONResponse(head | completion)

    return router


async def _pieces(
    service: ApiService, owner: Owner, receive: Receive, body: ChatRequest
) -> AsyncIterator[Text | Done]:
    """Yield the answer's text and then `Done`. Raise a 503 error if the answer is stopped before its end."""
    done = None

    def work(stop: threading.Event) -> Generator[Event, None, None]:
        with service.resolving_media(owner) as resolver:
            messages = [resolver.resolve(message, number) for number, message in enumerate(body.messages)]
            body.messages.clear()  # A hang-up leaves this frame in a reference cycle, inside anyio.
            yield from service.completions.complete(owner, messages, body.settings(), stop, body.sources())

    with service.running(receive, work) as events:
        async for event in events:
            if isinstance(event, Text):
                yield event
            elif isinstance(event, Done):
                done = event
    if done is None or done.finish == "stopped":
        raise HTTPException(503, STOPPED)
    yield done


async def _events(
    head: Json, first: Text | Done, rest: AsyncIterator[Text | Done], with_usage: bool
) -> AsyncIterator[str]:
    def chunk(delta: Json | None, reason: str | None = None, **extra_fields: object) -> str:
        choices = (
            [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]
        )
        return _event(head | {"object": "chat.completion.chunk", "choices": choices, **extra_fields})

    yield chunk({"role": "assistant", "content": ""})
    try:
        piece = first
        while isinstance(piece, Text):
            yield chunk({"content": piece.text})
            piece = await anext(rest)
    except Exception as error:
        message = error.detail if isinstance(error, HTTPException) else report(error)[1]
        yield _event(api_error(500, with_request_id(message)))
        return
    yield chunk({}, _finish_reason(piece), notices=piece.notices)
    if with_usage:
        yield chunk(None, usage=_usage(piece))
    yield "data: [DONE]\n\n"


def _event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _finish_reason(done: Done) -> str:
    return "length" if done.finish == "length" else "stop"


def _usage(done: Done) -> Json:
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": done.tokens,
        "total_tokens": done.prompt_tokens + done.tokens,
        "prompt_tokens_details": {"cached_tokens": done.cached_tokens},
    }

"""Sets Gradio's request context for every request, because ZeroGPU needs it.

The `spaces` package reads that context to find whose quota to charge, and which sockets a forked process must
close. Gradio itself sets it only for its own events.
"""

from types import SimpleNamespace
from typing import Any

import gradio as gr
from gradio.context import LocalContext
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send


class InGradioContext:
    def __init__(self, app: ASGIApp, page: Any, port: int) -> None:
        self._app, self._page = app, page
        # `launch` would store uvicorn's server here.
        page.server = SimpleNamespace(config=SimpleNamespace(port=port))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            LocalContext.request.set(gr.Request(Request(scope)))
            LocalContext.blocks.set(self._page)
        await self._app(scope, receive, send)

"""One port for the page, its files and the health check."""

import socket
import threading
import time
from typing import Self

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from assets import ASSETS
from pipeline import Chat, FrametalkError, Progress
from pipeline.store.uploads import NotFoundError
from ui.web.guard import Guard
from ui.web.page import THEME, build_page
from ui.web.routes import page_routes
from ui.web.tabs import Tabs
from ui.web.video_routes import video_routes


def create_app(tabs: Tabs, host: str) -> FastAPI:
    chat = tabs.chat
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard)

    @app.exception_handler(FrametalkError)
    def refuse(request: Request, error: FrametalkError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)

    @app.get("/health")
    async def health() -> JSONResponse:
        return JSONResponse({"status": "ready" if chat.model else "loading"}, 200 if chat.model else 503)

    # Before Gradio, which takes every path that is left.
    app.include_router(video_routes(chat))
    app.include_router(page_routes(chat))
    app.mount("/page/assets", StaticFiles(directory=ASSETS))
    return gr.mount_gradio_app(
        app,
        build_page(tabs),
        path="/",
        server_name=host,
        theme=THEME,
        css_paths=sorted(ASSETS.glob("css/*.css")),
        favicon_path=str(ASSETS / "icon.svg"),
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
    )


class WebServer:
    """Serves from a thread of its own for as long as the `with` block lasts."""

    def __init__(self, chat: Chat, listener: socket.socket) -> None:
        self._tabs = Tabs(chat)
        app = create_app(self._tabs, listener.getsockname()[0])
        self._server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise FrametalkError("The web server could not start.")
            time.sleep(0.02)
        return self

    def __exit__(self, *exception: object) -> None:
        self._tabs.close_all()  # saves the answers under way
        self._tabs.chat.close()
        self._server.should_exit = True
        # An open page never ends its heartbeat, and uvicorn would wait for it.
        for connection in list(self._server.server_state.connections):
            connection.loop.call_soon_threadsafe(connection.transport.abort)
        self._thread.join(timeout=5)

    def report(self, progress: Progress) -> None:
        """Tell the pages how the model's loading is going."""
        self._tabs.loading = progress

    def wait(self) -> None:
        while self._thread.is_alive():
            time.sleep(0.2)  # unlike join, Ctrl-C interrupts this on every platform

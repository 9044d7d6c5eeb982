"""One port for the page, its files, the reviews and the API."""

import socket
import threading
from collections.abc import Sequence

import gradio as gr
from fastapi import FastAPI

from assets import ASSETS
from pipeline import Chat, Progress
from pipeline.answerers.zerogpu import is_zerogpu
from pipeline.review.candidates import Candidate
from pipeline.review.live import Live
from pipeline.review.service import Workbench
from ui.api.app import add_api
from ui.api.service import Service
from ui.server.app import Server, guarded_app
from ui.server.auth import owner_of
from ui.server.desktop_auth import Door
from ui.server.guests import keep_expiring
from ui.server.policy import Policy
from ui.web.media_routes import media_routes
from ui.web.page import THEME, build_page
from ui.web.review.app import add_review_pages
from ui.web.routes import page_routes
from ui.web.tabs import Tabs
from ui.web.video_routes import video_routes
from ui.web.zerogpu import InGradioContext


def create_app(
    tabs: Tabs, workbench: Workbench, live: Live, service: Service, policy: Policy, listener: socket.socket
) -> FastAPI:
    chat, app = tabs.chat, guarded_app(tabs.chat, policy, listener)
    # Before Gradio, which takes every path that is left.
    add_api(app, service)
    app.include_router(video_routes(chat))
    app.include_router(media_routes(chat, owner_of))
    app.include_router(page_routes(tabs))
    add_review_pages(app, workbench, live)
    page = build_page(tabs)
    if is_zerogpu():
        app.add_middleware(InGradioContext, page, listener.getsockname()[1])
    return gr.mount_gradio_app(
        app,
        page,
        path="/",
        server_name=listener.getsockname()[0],
        theme=THEME,
        css_paths=sorted(ASSETS.glob("css/*.css")),
        favicon_path=str(ASSETS / "icon.svg"),
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
    )


class WebServer(Server):
    def __init__(
        self,
        chat: Chat,
        listener: socket.socket,
        candidates: Sequence[Candidate] = (),
        budget: int = 0,
        policy: Policy | None = None,
        key: str = "",
    ) -> None:
        """`budget` is the memory for the candidates' models, in bytes. `key` puts all behind a `Door`."""
        policy = policy or Policy()
        self._tabs = tabs = Tabs(chat, policy)
        service = Service(chat, policy)
        live = Live(workbench := Workbench(chat, candidates, budget))

        app = create_app(tabs, workbench, live, service, policy, listener)
        if key:
            app.add_middleware(Door, key, listener.getsockname()[1])
        closed = threading.Event()
        # Also without --guests, for those of an earlier run.
        threading.Thread(target=keep_expiring, args=(chat, policy.guest_hours, closed), daemon=True).start()

        def close() -> None:
            closed.set()
            tabs.close_all()  # saves the answers under way
            service.close()
            live.close()
            workbench.close()
            chat.close()

        super().__init__(app, listener, close)

    def report(self, progress: Progress) -> None:
        """Tell the pages how the model's loading is going."""
        self._tabs.loading = progress

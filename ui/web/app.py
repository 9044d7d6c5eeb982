"""Mounts the chat page and its routes on an app."""

import socket

import gradio as gr
from fastapi import FastAPI

from assets import ASSETS
from pipeline.answerers.zerogpu import is_zerogpu
from pipeline.services import Services
from ui.server.auth import owner_of
from ui.web.media_routes import media_routes
from ui.web.page import THEME, build_page
from ui.web.routes import page_routes
from ui.web.tabs import Tabs
from ui.web.video_routes import video_routes
from ui.web.zerogpu import InGradioContext


def mount_chat_page(app: FastAPI, tabs: Tabs, services: Services, listener: socket.socket) -> FastAPI:
    """Mount the page. Call this last, because Gradio takes every path that has no route yet."""
    app.include_router(video_routes(services))
    app.include_router(media_routes(services, owner_of))
    app.include_router(page_routes(tabs))
    page = build_page()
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

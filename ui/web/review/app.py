"""The review pages on an app: all of them beside the chat, or one run's for judging."""

import socket

from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse

from pipeline import Chat
from pipeline.chat import LOCAL_OWNER
from pipeline.review.live import Live
from pipeline.review.review import Review
from pipeline.review.service import Workbench
from pipeline.store.uploads import NotFoundError
from ui.server.app import Server, guarded_app
from ui.server.auth import owner_of
from ui.server.policy import Policy
from ui.web.media_routes import media_routes
from ui.web.review.compare import compare_routes
from ui.web.review.judge import judge_routes
from ui.web.review.runs import run_routes


def add_review_pages(app: FastAPI, workbench: Workbench, live: Live) -> None:
    app.include_router(run_routes(workbench))
    app.include_router(compare_routes(workbench, live))
    _add_judging(app, workbench.chat, has_chat=True)


def judging_server(chat: Chat, review: Review, listener: socket.socket, policy: Policy) -> Server:
    app = guarded_app(chat, policy, listener)
    app.get("/")(lambda: RedirectResponse(f"review/{review.id}/"))
    _add_judging(app, chat, has_chat=False)
    return Server(app, listener, chat.close)


def _add_judging(app: FastAPI, chat: Chat, has_chat: bool) -> None:
    def review_of(request: Request) -> Review:
        review = chat.home.reviews.get(request.path_params["review_id"])
        # A server with no chat is there to share the command line's run.
        if review.is_shared or review.owner == (owner_of(request) if has_chat else LOCAL_OWNER):
            return review
        raise NotFoundError("There is no such review.")

    # Under the review's address, so that the chat's player works there with its relative URLs.
    app.include_router(
        media_routes(chat, lambda request: review_of(request).file_owner), prefix="/review/{review_id}"
    )
    app.include_router(judge_routes(chat.home, review_of, has_chat))

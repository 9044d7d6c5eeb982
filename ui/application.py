"""One port for the page, its files, the reviews and the API."""

import socket
import threading
from collections.abc import Sequence

from pipeline import Chat, Progress
from pipeline.review.candidates import Candidate
from pipeline.review.live import LiveComparisons
from pipeline.review.service import ReviewService
from pipeline.services import Services
from ui.api.app import add_api
from ui.api.service import ApiService
from ui.server.app import HttpServer, base_app
from ui.server.desktop_auth import DesktopAuthMiddleware
from ui.server.guests import keep_expiring
from ui.server.policy import Policy
from ui.web.app import mount_chat_page
from ui.web.review.app import add_review_pages
from ui.web.tabs import Tabs


class WebServer(HttpServer):
    def __init__(
        self,
        chat: Chat,
        services: Services,
        listener: socket.socket,
        candidates: Sequence[Candidate] = (),
        policy: Policy | None = None,
        key: str = "",
    ) -> None:
        """With a `key`, only the desktop window that presents it is let in."""
        policy = policy or Policy()
        self._tabs = tabs = Tabs(chat, services, policy)
        api = ApiService(chat, services, policy)
        review_service = ReviewService(services, candidates)
        live = LiveComparisons(review_service, services.uploads)

        app = base_app(services, policy, listener)
        add_api(app, api, services)
        add_review_pages(app, services, review_service, live)
        app = mount_chat_page(app, tabs, services, listener)
        if key:
            app.add_middleware(DesktopAuthMiddleware, key, listener.getsockname()[1])
        closed = threading.Event()
        # Also without --guests, for those of an earlier run.
        threading.Thread(
            target=keep_expiring, args=(services, policy.guest_hours, closed), daemon=True
        ).start()

        def close() -> None:
            closed.set()
            tabs.close_all()  # saves the answers under way
            api.close()
            live.close()
            review_service.close()
            services.close()

        super().__init__(app, listener, close)

    def show_progress(self, progress: Progress) -> None:
        """Tell the pages how the model's loading is going."""
        self._tabs.loading = progress

"""Bounds on one visitor, and on all: the size of a body, the disk for uploads, and requests at once."""

import asyncio
from collections import Counter
from typing import NamedTuple

from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.media.source import MAX_BYTES
from pipeline.owner import Owner, OwnerKind
from pipeline.review import suite_files
from pipeline.store.uploads import UploadStore
from pipeline.strings import in_bytes
from ui.server.auth import owner_of
from ui.server.errors import error_response
from ui.server.policy import Policy

DEFAULT_BODY_BYTES = 8 * 10**6  # the longest question and system prompt, as JSON
RUN_ORDER_BYTES = 2 * suite_files.MAX_BYTES
SILENCE_SECONDS = 60  # within a body
UPLOADS = ("/page/uploads", "/v1/files")
QUESTIONS = ("/v1/chat/completions", "/predict")
ORDERS = ("/review/check", "/review/runs")
BUSY = "The server has too many requests under way; try again shortly."
FULL = "Your uploads would pass this server's limit of {} a visitor; delete some."
FULL_FOR_GUESTS = "This server has no room for more guests' files; try again later."


class DiskQuota(NamedTuple):
    """A share of it that an upload must fit in."""

    holder: Owner | OwnerKind  # one visitor, or all guests together
    room: int
    full: str


class LimitsMiddleware:
    """It runs on the event loop alone, so its counts need no lock."""

    def __init__(self, app: ASGIApp, policy: Policy, uploads: UploadStore) -> None:
        self._app, self._policy, self._uploads = app, policy, uploads
        self._under_way = Counter[Owner]()
        self._arriving = Counter[Owner | OwnerKind]()  # bytes being uploaded, by quota holder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        path, owner, policy = scope["path"], owner_of(HTTPConnection(scope)), self._policy
        is_heavy = path in (*UPLOADS, *QUESTIONS, *ORDERS) or path.endswith("/cut")
        if is_heavy and (
            self._under_way[owner] >= policy.visitor_queue or self._under_way.total() >= policy.queue
        ):
            return await error_response(path, 429, BUSY, code="rate_limit_exceeded")(scope, receive, send)
        self._under_way += (place := Counter({owner: int(is_heavy)}))
        try:
            await self._bounded(scope, receive, send)
        finally:
            self._under_way -= place

    async def _bounded(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = HTTPConnection(scope), scope["path"]
        owner = owner_of(request)
        most = MAX_BYTES if path in UPLOADS else RUN_ORDER_BYTES if path in ORDERS else DEFAULT_BODY_BYTES
        most = self._policy.request_mb * 10**6 if path in QUESTIONS else most
        is_upload = path in UPLOADS or path.endswith("/cut")
        disks = await to_thread.run_sync(self._disks, owner) if is_upload else []
        received, is_whole = 0, False

        def objection(more: int) -> str | None:
            if received + more > most:
                return f"This request is over the limit of {in_bytes(most)}."
            return next((disk.full for disk in disks if self._arriving[disk.holder] + more > disk.room), None)

        async def receive_bounded() -> Message:
            nonlocal received, is_whole
            try:
                message = await asyncio.wait_for(receive(), None if is_whole else SILENCE_SECONDS)
            except TimeoutError:
                raise HTTPException(408, "The request's body stopped coming.") from None
            size, is_whole = len(message.get("body", b"")), not message.get("more_body")
            if size and (cause := objection(size)):
                raise HTTPException(413, cause)
            received += size
            self._arriving += Counter({disk.holder: size for disk in disks})
            return message

        try:
            cause = objection(int(request.headers.get("content-length", 0)))
            await (error_response(path, 413, cause) if cause else self._app)(scope, receive_bounded, send)
        finally:
            self._arriving -= Counter({disk.holder: received for disk in disks})

    def _disks(self, owner: Owner) -> list[DiskQuota]:
        """A new cookie is a new guest, so guests are also bounded all together."""
        quota = (self._policy.guest_mb if owner.is_guest else self._policy.visitor_mb) * 10**6
        disks = [DiskQuota(owner, quota - self._uploads.bytes_of(owner), FULL.format(in_bytes(quota)))]
        if owner.is_guest:
            room = self._policy.guest_disk_mb * 10**6 - self._uploads.bytes_of_kind(OwnerKind.GUEST)
            disks.append(DiskQuota(OwnerKind.GUEST, room, FULL_FOR_GUESTS))
        return disks

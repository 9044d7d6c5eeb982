"""Serves an upload to the player: the original, a browser-playable preview, thumbnails and stills."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse

from pipeline.conversation import Kind, Upload
from pipeline.errors import NotFoundError
from pipeline.history import History
from pipeline.media.preview import PreviewFormat
from pipeline.media.strips import legible_edge
from pipeline.owner import Owner
from pipeline.runtime.tasks import Task
from pipeline.services import Services
from pipeline.store.pictures import STILL_EDGE, THUMBNAIL_EDGE

PRIVATE = {"Cache-Control": "private, max-age=3600", "Vary": "Cookie"}
PLAYABLE: tuple[Kind, ...] = ("video", "audio")


def media_routes(services: Services, owner_of: Callable[[Request], Owner]) -> APIRouter:
    router = APIRouter(prefix="/page/uploads/{upload_id}", include_in_schema=False)

    def history(request: Request) -> History:
        return History(services, owner_of(request))

    @router.get("")
    def original(request: Request, upload_id: str) -> Response:
        mime = history(request).upload(upload_id).info.mime
        return FileResponse(history(request).file(upload_id), media_type=mime, headers=PRIVATE)

    @router.get("/preview")
    def preview_state(request: Request, upload_id: str, form: PreviewFormat) -> dict[str, object]:
        return task_state(services.previews.get(upload_of_kind(history(request), upload_id, *PLAYABLE), form))

    @router.get("/preview.{form}")
    def preview(request: Request, upload_id: str, form: PreviewFormat) -> Response:
        path = services.previews.get(upload_of_kind(history(request), upload_id, *PLAYABLE), form).result
        if path is None:
            raise NotFoundError("The preview is not ready.")
        return FileResponse(path, media_type=f"video/{form}", headers=PRIVATE)

    @router.get("/{size}")
    def picture(
        request: Request,
        upload_id: str,
        size: Literal["thumbnail", "still"],
        time: Annotated[float, Query(ge=0, le=10**7)] = 0.0,
    ) -> Response:
        info = history(request).upload(upload_id).info
        edge = THUMBNAIL_EDGE if size == "thumbnail" else legible_edge(info.width, info.height, STILL_EDGE)
        return Response(
            history(request).picture(upload_id, time, edge), media_type="image/jpeg", headers=PRIVATE
        )

    return router


def upload_of_kind(history: History, upload_id: str, *kinds: Kind) -> Upload:
    upload = history.upload(upload_id)
    if upload.info.kind not in kinds:
        raise NotFoundError(f"{upload.name} is not of the kind {' or '.join(kinds)}.")
    return upload


def task_state(*tasks: Task) -> dict[str, object]:
    """Summarize background tasks for the page, which keeps polling while `pending` is true."""
    running = [task for task in tasks if not task.ended.is_set()]
    status = [str(task.progress) for task in running] + [task.error for task in tasks if task.error]
    return {
        "pending": bool(running),
        "failed": any(task.error for task in tasks),
        "status": " · ".join(status),
    }

"""What the player asks about one upload: a preview, the transcript, a search, and a marked region."""

import io
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse

from pipeline import Chat, FrametalkError
from pipeline.background import Task
from pipeline.conversation import Kind, Upload
from pipeline.media.preview import Form
from pipeline.media.region import Mark, read_mask
from pipeline.store.uploads import NotFoundError
from pipeline.text import clock
from ui.web.guard import owner_of
from ui.web.routes import PRIVATE, body_of
from ui.web.view import file_state

MAX_MASK_BYTES = 4 * 10**6


def video_routes(chat: Chat) -> APIRouter:
    """A reply with `pending` is not final, and the page asks again."""
    router = APIRouter(prefix="/page/uploads/{upload_id}", include_in_schema=False)
    videos = chat.videos

    def own(request: Request, upload_id: str, kind: Kind = "video") -> Upload:
        upload = chat.history(owner_of(request)).upload(upload_id)
        if upload.info.kind != kind:
            raise NotFoundError(f"{upload.name} is not of the kind {kind}.")
        return upload

    def subtitled(request: Request, upload_id: str, subtitles: str) -> tuple[Upload, Upload | None]:
        return own(request, upload_id), own(request, subtitles, "subtitles") if subtitles else None

    @router.get("/preview")
    def preview_state(request: Request, upload_id: str, form: Form) -> dict[str, object]:
        return _state(videos.previews.get(own(request, upload_id), form))

    @router.get("/preview.{form}")
    def preview(request: Request, upload_id: str, form: Form) -> Response:
        path = videos.previews.get(own(request, upload_id), form).result
        if path is None:
            raise NotFoundError("The preview is not ready.")
        return FileResponse(path, media_type=f"video/{form}", headers=PRIVATE)

    @router.get("/transcript")
    def transcript(request: Request, upload_id: str, subtitles: str = "") -> dict[str, object]:
        task = videos.transcripts.get(*subtitled(request, upload_id, subtitles))
        state = _state(task)  # first, so that a final reply has every line
        return {**state, "lines": [_line(passage.start, passage.text) for passage in task.result]}

    @router.get("/search")
    def search(request: Request, upload_id: str, q: str, subtitles: str = "") -> dict[str, object]:
        video, captions = subtitled(request, upload_id, subtitles)
        state = _state(videos.indexes.get(video), videos.transcripts.get(video, captions))
        found = videos.search(video, captions, q[:500])
        return {**state, "lines": [_line(one.time, one.text) for one in found]}

    @router.post("/cut")
    def cut(
        request: Request, upload_id: str, time: Annotated[float, Query(ge=0, le=10**7)] = 0.0
    ) -> dict[str, object]:
        """The body is a mask, or empty for the whole frame."""
        mask = io.BytesIO()
        for chunk in body_of(request):
            if mask.write(chunk) and mask.tell() > MAX_MASK_BYTES:
                raise FrametalkError(f"A mask is at most {MAX_MASK_BYTES // 10**6} MB.")
        mark = Mark(time, mask=read_mask(mask, "the mask") if mask.tell() else None)
        return file_state(chat.history(owner_of(request)).cut(upload_id, mark))

    return router


def _state(*tasks: Task) -> dict[str, object]:
    running = [task for task in tasks if not task.ended.is_set()]
    status = [str(task.progress) for task in running] + [task.error for task in tasks if task.error]
    return {
        "pending": bool(running),
        "failed": any(task.error for task in tasks),
        "status": " · ".join(status),
    }


def _line(time: float, text: str) -> dict[str, object]:
    return {"time": time, "label": clock(time), "text": text}

"""Implements the routes for a video's transcript, for search, and for cutting out a frame or a region."""

import io
from pathlib import PurePath
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from pipeline.conversation import Passage, Upload
from pipeline.evidence.captions import CaptionFormat, write_captions
from pipeline.evidence.source import SourceName
from pipeline.history import History
from pipeline.media.region import Mark, read_mask
from pipeline.services import Services
from pipeline.strings import clock
from ui.server.auth import owner_of
from ui.server.bodies import bounded_body
from ui.web.downloads import download
from ui.web.files import file_state
from ui.web.media_routes import PLAYABLE, task_state, upload_of_kind

MAX_MASK_MB = 4
PAGE_SIZE = 30  # search results


def video_routes(services: Services) -> APIRouter:
    router = APIRouter(prefix="/page/uploads/{upload_id}", include_in_schema=False)
    catalog = services.evidence(services.settings)

    def video_and_subtitles(request: Request, upload_id: str, subtitles: str) -> tuple[Upload, Upload | None]:
        history = History(services, owner_of(request))
        captions = upload_of_kind(history, subtitles, "subtitles") if subtitles else None
        return upload_of_kind(history, upload_id, *PLAYABLE), captions

    @router.get("/transcript")
    def transcript(request: Request, upload_id: str, subtitles: str = "") -> dict[str, object]:
        track = catalog.sources[SourceName.SPEECH].track(*video_and_subtitles(request, upload_id, subtitles))
        state = task_state(track.task)  # Read the state first, so that a final reply has every line.
        if not state["pending"] and not state["failed"]:
            state["status"] = " ".join([track.empty_reason or track.origin, *track.notices])
        return {**state, "lines": [_line(passage) for passage in track.passages]}

    @router.get("/transcript.{form}")
    def captions(request: Request, upload_id: str, form: CaptionFormat, subtitles: str = "") -> Response:
        track = catalog.sources[SourceName.SPEECH].track(*video_and_subtitles(request, upload_id, subtitles))
        return download(write_captions(track.passages, form), PurePath(track.video.name).stem, form)

    @router.get("/search")
    def search(
        request: Request, upload_id: str, q: str, subtitles: str = "", pages: Annotated[int, Query(ge=1)] = 1
    ) -> dict[str, object]:
        """Search the speech and the on-screen text. Searching frames takes the model, so /find does it."""
        video, captions = video_and_subtitles(request, upload_id, subtitles)
        sources = [source for source in catalog.sources.values() if source.text_kind and source.covers(video)]
        tracks = {source.text_kind: source.track(video, captions) for source in sources}
        state, hits = task_state(*(track.task for track in tracks.values())), []
        for kind, track in tracks.items():
            matches, notice = catalog.search_text(track, q[:500])
            state["status"] = state["status"] or notice
            hits += [
                (match, rank, kind, track.passages[match.passage or 0]) for rank, match in enumerate(matches)
            ]
        hits.sort(key=lambda hit: (not hit[0].is_strong, hit[1]))
        lines = [_line(passage) | {"kind": kind} for *_, kind, passage in hits[: pages * PAGE_SIZE]]
        return {**state, "lines": lines, "more": len(hits) - len(lines)}

    @router.post("/cut")
    def cut(
        request: Request, upload_id: str, time: Annotated[float, Query(ge=0, le=10**7)] = 0.0
    ) -> dict[str, object]:
        """Store a region of the frame as a new upload. The body is a mask, or empty for the whole frame."""
        mask = bounded_body(request, MAX_MASK_MB, "A mask")
        mark = Mark(time, mask=read_mask(io.BytesIO(mask), "the mask") if mask else None)
        return file_state(History(services, owner_of(request)).cut(upload_id, mark))

    return router


def _line(passage: Passage) -> dict[str, object]:
    return {"time": passage.start, "end": passage.end, "label": clock(passage.start), "text": passage.text}

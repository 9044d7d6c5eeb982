"""Implements the pages for judging a review, and serves the review's summary and exports."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from pipeline import FrametalkError
from pipeline.errors import NotFoundError
from pipeline.review import report
from pipeline.review.judging import Filter, Judge, Vote
from pipeline.review.records import MAX_NOTE_CHARACTERS
from pipeline.review.results import ReviewResults
from pipeline.review.review import Review
from pipeline.store.pictures import PictureStore
from ui.server.auth import user_of
from ui.web.review.messages import UNCACHED, case_state, page, parse_body

EXPORT_TYPES = {"html": "text/html", "csv": "text/csv", "jsonl": "application/jsonl"}

Tags = Annotated[list[Annotated[str, Field(max_length=60)]], Field(max_length=20)]


class Judgement(BaseModel):
    vote: Vote | None
    tags: list[Tags]
    note: str = Field(max_length=MAX_NOTE_CHARACTERS)


def judge_routes(pictures: PictureStore, review_of: Callable[[Request], Review], has_chat: bool) -> APIRouter:
    router = APIRouter(prefix="/review/{review_id}", include_in_schema=False)

    def reviewer_of(request: Request) -> str:
        return user_of(request) or request.query_params.get("reviewer", "")

    def judge_of(request: Request) -> Judge:
        return Judge(review_of(request), reviewer_of(request))

    def is_revealed(request: Request) -> bool:
        is_named = reviewer_of(request) or review_of(request).kind != "run"
        return bool(is_named) and judge_of(request).is_revealed

    @router.get("/")
    def judge_page(request: Request) -> Response:
        return page(request, "judge", review=review_of(request), has_chat=has_chat)

    @router.get("/sheets")
    def listing(request: Request, which: Filter = "all", tag: str = "") -> dict[str, object]:
        return asdict(judge_of(request).listing(which, tag))

    @router.get("/sheets/{sheet_id}")
    def sheet(request: Request, sheet_id: str) -> dict[str, object]:
        return case_state(judge_of(request).case_view(sheet_id))

    @router.put("/sheets/{sheet_id}")
    def save(request: Request, sheet_id: str) -> None:
        judgement = parse_body(request, Judgement)
        judge_of(request).save(sheet_id, judgement.vote, judgement.tags, judgement.note)

    @router.post("/reveal")
    def reveal(request: Request) -> None:
        judge = judge_of(request)
        judge.review.reveal_to(judge.reviewer)

    @router.get("/summary")
    def summary(request: Request) -> Response:
        review, reviewer = review_of(request), reviewer_of(request)
        review_results = ReviewResults(review) if is_revealed(request) else None
        return page(
            request,
            "summary",
            review=review,
            review_results=review_results,
            reviewer=reviewer,
            exports=report.EXPORTS,
            has_chat=has_chat,
        )

    @router.get("/exports/{name}")
    def export(request: Request, name: str) -> Response:
        if name not in report.EXPORTS:
            raise NotFoundError("There is no such export.")
        if not is_revealed(request):
            raise FrametalkError("An export names the candidates, so it waits for the reveal.")
        document = report.export(name, ReviewResults(review_of(request)), pictures)
        headers = {"Content-Disposition": f'attachment; filename="{name}"', **UNCACHED}
        return Response(document, media_type=EXPORT_TYPES[name.partition(".")[2]], headers=headers)

    return router

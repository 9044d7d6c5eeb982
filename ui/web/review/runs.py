"""Lists a visitor's reviews, and starts and manages runs.

A suite is always uploaded from the browser, and never read from the server's disk.
"""

import tempfile
from collections.abc import Iterator

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Base64Bytes, BaseModel

from pipeline import FrametalkError
from pipeline.conversation import Upload
from pipeline.errors import NotFoundError
from pipeline.review import feedback, intake, suites
from pipeline.review.records import Case
from pipeline.review.review import Review
from pipeline.review.runs import count_answers
from pipeline.review.service import ReviewService
from pipeline.store.uploads import UploadStore
from pipeline.strings import decode_text, one_line, pluralize
from ui import wording
from ui.server.auth import owner_of
from ui.web.review.messages import page, parse_body

MAX_RUNS = 4  # per visitor, running or waiting


class RunRequest(BaseModel):
    """A request to run a suite.

    The page sends it twice: first to learn which files are needed, and again after uploading them.
    """

    title: str
    candidates: list[str]
    check_looking: bool = False
    collected: str = ""  # the id of a suite collected from chats; if set, the fields below are unused
    paths: list[str] = []  # the chosen files' paths, relative to their folder
    questions: str = ""
    tables: dict[str, Base64Bytes] = {}  # the suite files' contents, keyed by path
    uploads: dict[str, str] = {}  # upload ids, keyed by path
    errors: dict[str, str] = {}  # the errors of failed uploads, keyed by path

    def cases(self) -> list[Case]:
        if self.questions.strip():
            return suites.from_folder(self.title, self.paths, self.questions.splitlines())
        name = suites.find_questions_file(self.title, self.tables)
        if name.lower() == suites.QUESTIONS:
            return suites.from_folder(self.title, self.paths, decode_text(self.tables[name]).splitlines())
        paths = self.by_name()
        return suites.from_table(name, self.tables[name], lambda file: suites.normalize_path(file) in paths)

    def by_name(self) -> dict[str, str]:
        return {suites.normalize_path(path): path for path in self.paths}

    def needed(self, cases: list[Case]) -> dict[str, str]:
        """Map each file name in the suite to the path of a chosen file."""
        exact, paths = set(self.paths), self.by_name()
        return {n: n if n in exact else paths[suites.normalize_path(n)] for case in cases for n in case.files}


def run_routes(review_service: ReviewService, uploads: UploadStore) -> APIRouter:
    router, reviews = APIRouter(prefix="/review", include_in_schema=False), review_service.reviews

    def owned_review(request: Request, review_id: str) -> Review:
        review = reviews.get(review_id)
        if review.owner != owner_of(request):
            raise NotFoundError("There is no such review.")
        return review

    def check_capacity(request: Request) -> None:
        if sum(map(review_service.is_running, reviews.owned(owner_of(request)))) >= MAX_RUNS:
            raise HTTPException(429, f"You have {MAX_RUNS} runs under way; wait for one, or stop it.")

    @router.get("/")
    def index(request: Request) -> Response:
        return page(request, "index", root="../", names=list(review_service.candidates), has_chat=True)

    @router.get("/list")
    def listed(request: Request) -> list[dict[str, object]]:
        return [_state(review, review_service) for review in reviews.owned(owner_of(request))]

    @router.post("/check")
    def check(request: Request) -> list[str]:
        check_capacity(request)
        run_request = parse_body(request, RunRequest)
        review_service.named(run_request.candidates)
        return [] if run_request.collected else sorted(set(run_request.needed(run_request.cases()).values()))

    @router.post("/runs")
    def start(request: Request) -> str:
        check_capacity(request)
        owner, run_request = owner_of(request), parse_body(request, RunRequest)
        candidates = review_service.named(run_request.candidates)
        files: dict[str, Upload | str] = {}
        if run_request.collected:
            suite = owned_review(request, run_request.collected)
            cases = list(suite.cases().values())
            files |= feedback.files_of(suite)
        else:
            for name, path in run_request.needed(cases := run_request.cases()).items():
                error = one_line(run_request.errors.get(path) or f"{path} was not uploaded.")[:500]
                files[name] = (
                    uploads.get(owner, run_request.uploads[path]) if path in run_request.uploads else error
                )
        review = reviews.open(owner, "run", run_request.title, checks_looking=run_request.check_looking)

        def attach(name: str) -> Upload | str:
            file = files.get(name, f"{name} is not in the suite.")
            return file if isinstance(file, str) else uploads.share(file, review.file_owner)

        intake.import_cases(review, cases, attach, lambda progress: None)
        uploads.discard(owner, [file for file in files.values() if isinstance(file, Upload)])
        review_service.start(review, candidates)
        return review.id

    @router.post("/{review_id}/resume")
    def resume(request: Request, review_id: str) -> None:
        review = owned_review(request, review_id)
        if review.kind != "run":
            raise FrametalkError("Only a run can be resumed.")
        check_capacity(request)
        review_service.start(review, review_service.named(list(review.candidates().values())))

    @router.post("/{review_id}/stop")
    def stop(request: Request, review_id: str) -> None:
        review_service.stop(owned_review(request, review_id))

    @router.post("/{review_id}/share")
    def share(request: Request, review_id: str, on: bool) -> None:
        review = owned_review(request, review_id)
        review.share(on and review.kind == "run")

    @router.delete("/{review_id}")
    def delete(request: Request, review_id: str) -> None:
        review_service.stop(review := owned_review(request, review_id))
        reviews.delete(review)

    @router.get("/{review_id}/suite.zip")
    def suite_file(request: Request, review_id: str) -> Response:
        suite = owned_review(request, review_id)
        if suite.kind != "suite":
            raise NotFoundError("There is no such suite.")

        def chunks() -> Iterator[bytes]:
            with tempfile.TemporaryFile() as file:
                feedback.write_suite(uploads, suite, file)
                file.seek(0)
                yield from iter(lambda: file.read(2**20), b"")

        headers = {"Content-Disposition": 'attachment; filename="suite.zip"'}
        return StreamingResponse(chunks(), media_type="application/zip", headers=headers)

    return router


def _state(review: Review, review_service: ReviewService) -> dict[str, object]:
    state: dict[str, object] = {"id": review.id, "kind": review.kind, "title": review.title}
    if review.kind != "run":
        return state | {"status": pluralize(len(review.case_ids()), "case")}
    is_running, run = review_service.is_running(review), review_service.runs.get(review.id)
    done, total = (run.done, run.total) if run else count_answers(review)
    status = [f"{done:,} of {pluralize(total, 'answer')}"]
    if run and is_running:
        status += [run.stage.stage, wording.time_left(run.seconds_left)]
    return state | {
        "status": " · ".join(filter(None, status)),
        "candidates": list(review.candidates().values()),
        "done": done,
        "total": total,
        "running": is_running,
        "shared": bool(review.is_shared),
        "errors": run.errors if run else [],
    }

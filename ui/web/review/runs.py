"""One's reviews, and starting a run. A suite comes from the browser, never from the server's disk."""

import tempfile
from collections.abc import Iterator

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Base64Bytes, BaseModel

from pipeline import FrametalkError
from pipeline.conversation import Upload
from pipeline.review import feedback as keeping
from pipeline.review import intake, suites
from pipeline.review import suite_files as tables
from pipeline.review.records import Case
from pipeline.review.review import Review
from pipeline.review.runs import count_answers
from pipeline.review.service import Workbench
from pipeline.store.uploads import NotFoundError
from pipeline.strings import count, one_line
from ui import wording
from ui.server.auth import owner_of
from ui.web.review.messages import page, parsed

MOST_RUNS = 4  # of one visitor's, under way or waiting


class Order(BaseModel):
    """It is sent twice: to learn which files are needed, and again once those are uploaded."""

    title: str
    candidates: list[str]
    check_looking: bool = False
    collected: str = ""  # the id of a suite from chats, instead of all that follows
    paths: list[str] = []  # of the chosen files, within their folder
    questions: str = ""
    tables: dict[str, Base64Bytes] = {}  # by path
    uploads: dict[str, str] = {}  # ids, by path
    errors: dict[str, str] = {}  # why the others could not be uploaded

    def cases(self) -> list[Case]:
        if self.questions.strip():
            return suites.from_folder(self.title, self.paths, self.questions.splitlines())
        name = suites.table_among(self.title, self.tables)
        if name.lower() == suites.QUESTIONS:
            return suites.from_folder(
                self.title, self.paths, tables.as_text(name, self.tables[name]).splitlines()
            )
        paths = self.by_name()
        return suites.from_table(name, self.tables[name], lambda file: suites.folded(file) in paths)

    def by_name(self) -> dict[str, str]:
        return {suites.folded(path): path for path in self.paths}

    def needed(self, cases: list[Case]) -> dict[str, str]:
        """The path for each name in the suite."""
        exact, paths = set(self.paths), self.by_name()
        return {n: n if n in exact else paths[suites.folded(n)] for case in cases for n in case.files}


def run_routes(workbench: Workbench) -> APIRouter:
    router, home = APIRouter(prefix="/review", include_in_schema=False), workbench.home

    def own(request: Request, review_id: str) -> Review:
        review = home.reviews.get(review_id)
        if review.owner != owner_of(request):
            raise NotFoundError("There is no such review.")
        return review

    def check_room(request: Request) -> None:
        if sum(map(workbench.is_running, home.reviews.owned(owner_of(request)))) >= MOST_RUNS:
            raise HTTPException(429, f"You have {MOST_RUNS} runs under way; wait for one, or stop it.")

    @router.get("/")
    def index() -> Response:
        return page("index", root="../", names=list(workbench.candidates), has_chat=True)

    @router.get("/list")
    def listed(request: Request) -> list[dict[str, object]]:
        return [_state(review, workbench) for review in home.reviews.owned(owner_of(request))]

    @router.post("/check")
    def check(request: Request) -> list[str]:
        check_room(request)
        order = parsed(request, Order)
        workbench.named(order.candidates)
        return [] if order.collected else sorted(set(order.needed(order.cases()).values()))

    @router.post("/runs")
    def start(request: Request) -> str:
        check_room(request)
        owner, order = owner_of(request), parsed(request, Order)
        candidates = workbench.named(order.candidates)
        files: dict[str, Upload | str] = {}
        if order.collected:
            suite = own(request, order.collected)
            cases = list(suite.cases().values())
            files |= keeping.files_of(suite)
        else:
            for name, path in order.needed(cases := order.cases()).items():
                error = one_line(order.errors.get(path) or f"{path} was not uploaded.")[:500]
                files[name] = home.uploads.get(owner, order.uploads[path]) if path in order.uploads else error
        review = home.reviews.open(owner, "run", order.title, checks_looking=order.check_looking)

        def attach(name: str) -> Upload | str:
            file = files.get(name, f"{name} is not in the suite.")
            return file if isinstance(file, str) else home.uploads.share(file, review.file_owner)

        intake.take_in(review, cases, attach, lambda progress: None)
        home.uploads.discard(owner, [file for file in files.values() if isinstance(file, Upload)])
        workbench.start(review, candidates)
        return review.id

    @router.post("/{review_id}/resume")
    def resume(request: Request, review_id: str) -> None:
        review = own(request, review_id)
        if review.kind != "run":
            raise FrametalkError("Only a run can be resumed.")
        check_room(request)
        workbench.start(review, workbench.named(list(review.candidates().values())))

    @router.post("/{review_id}/stop")
    def stop(request: Request, review_id: str) -> None:
        workbench.stop(own(request, review_id))

    @router.post("/{review_id}/share")
    def share(request: Request, review_id: str, on: bool) -> None:
        review = own(request, review_id)
        review.share(on and review.kind == "run")

    @router.delete("/{review_id}")
    def delete(request: Request, review_id: str) -> None:
        workbench.stop(review := own(request, review_id))
        home.reviews.delete(review)

    @router.get("/{review_id}/suite.zip")
    def suite_file(request: Request, review_id: str) -> Response:
        suite = own(request, review_id)
        if suite.kind != "suite":
            raise NotFoundError("There is no such suite.")

        def chunks() -> Iterator[bytes]:
            with tempfile.TemporaryFile() as file:
                keeping.write_suite(home, suite, file)
                file.seek(0)
                yield from iter(lambda: file.read(2**20), b"")

        headers = {"Content-Disposition": 'attachment; filename="suite.zip"'}
        return StreamingResponse(chunks(), media_type="application/zip", headers=headers)

    return router


def _state(review: Review, workbench: Workbench) -> dict[str, object]:
    state: dict[str, object] = {"id": review.id, "kind": review.kind, "title": review.title}
    if review.kind != "run":
        return state | {"status": count(len(review.case_ids()), "case")}
    is_running, run = workbench.is_running(review), workbench.runs.get(review.id)
    done, total = (run.done, run.total) if run else count_answers(review)
    status = [f"{done:,} of {count(total, 'answer')}"]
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

"""Runs a review in an output folder, as `frametalk review` does.

The folder is an ordinary Frametalk home directory that holds a single review.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.answerers.ray.cluster import Cluster
from pipeline.errors import FrametalkError, writing
from pipeline.events import ProgressCallback
from pipeline.owner import LOCAL_OWNER
from pipeline.review import exports, intake, report
from pipeline.review.candidates import Candidate, check_names
from pipeline.review.results import ReviewResults
from pipeline.review.review import Review
from pipeline.review.runs import Run
from pipeline.review.service import ReviewService
from pipeline.review.store import ReviewStore
from pipeline.review.suites import read_suite
from pipeline.services import Services
from pipeline.settings import Settings
from pipeline.store.database import DATABASE

RESULTS = "results.jsonl"


def run_in_folder(
    suite: Path,
    questions: Sequence[str],
    candidates: Sequence[Candidate],
    settings: Settings,
    *,
    checks_looking: bool,
    batch: int,
    cluster: Cluster | None = None,
    on_progress: ProgressCallback,
    on_start: Callable[[Run], None],
) -> ReviewResults:
    """Run the suite and write the exports to `settings.home`.

    If a candidate cannot run, its error is raised at the end, after the other results have been written.
    """
    folder = settings.home
    check_names(candidates)
    cases, suite_folder = read_suite(suite, questions, ignored=folder)
    if not (folder / DATABASE).exists() and (
        conflicts := [n for n in report.EXPORTS if (folder / n).exists()]
    ):
        raise FrametalkError(
            f"{folder} has a {conflicts[0]} that is not from a review; choose another --out."
        )
    with closing(Services(settings, cluster=cluster)) as services, _run_lock(folder):
        review_service = ReviewService(services, candidates)
        existing_id = "".join(review.id for review in review_service.reviews.owned(LOCAL_OWNER)[:1])
        review = review_service.reviews.open(LOCAL_OWNER, "run", suite.name, existing_id, checks_looking)
        attach = intake.from_disk(services.uploads, review, suite_folder, settings.fps)
        intake.import_cases(review, cases, attach, on_progress)
        on_start(run := Run(review, candidates, batch))

        def append(case_id: int, candidate_id: int) -> None:
            row = exports.result_row(ReviewResults(review, case_id), case_id, candidate_id)
            with writing(RESULTS), (folder / RESULTS).open("a", encoding="utf-8") as file:
                file.write(exports.as_jsonl(filter(None, [row])))

        write_exports(services, review, [RESULTS])  # a killed run may have left half a line
        if cluster and run.done < run.total:
            cluster.start()
        run.work(review_service.using, on_progress, append)
        review_results = write_exports(services, review)
    if run.errors:
        raise FrametalkError(" ".join(dict.fromkeys(run.errors)))
    return review_results


def open_review_folder(settings: Settings) -> tuple[Services, Review]:
    if (settings.home / DATABASE).exists():
        services = Services(settings)
        for review in ReviewStore(services.database, services.uploads).owned(LOCAL_OWNER):
            return services, review
    raise FrametalkError(f"{settings.home} holds no review; give the --out folder of a review run.")


def write_exports(services: Services, review: Review, names: Sequence[str] = report.EXPORTS) -> ReviewResults:
    review_results = ReviewResults(review)
    for name in names:
        path = services.settings.home / name
        with writing(name):
            partial = path.with_name(f"{name}.partial")
            partial.write_bytes(report.export(name, review_results, services.pictures).encode())
            partial.replace(path)
    return review_results


@contextmanager
def _run_lock(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / "run.lock", timeout=0):
            yield
    except Timeout as error:
        raise FrametalkError(f"Another run is at work in {folder}.") from error

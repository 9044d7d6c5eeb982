"""A review in a folder of its own, as `frametalk review` keeps it. The folder is a home with one review."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.answerers.ray.cluster import Cluster
from pipeline.chat import LOCAL_OWNER, Chat
from pipeline.errors import FrametalkError, writing
from pipeline.events import Report
from pipeline.review import exports, intake, report
from pipeline.review.candidates import Candidate, check_names
from pipeline.review.results import Findings
from pipeline.review.review import Review
from pipeline.review.runs import Run
from pipeline.review.service import Workbench
from pipeline.review.suites import read_suite
from pipeline.services import DATABASE
from pipeline.settings import Settings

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
    on_progress: Report,
    on_start: Callable[[Run], None],
) -> Findings:
    """The folder is `settings.home`. A candidate that cannot run is raised last, once the rest is written."""
    folder = settings.home
    check_names(candidates)
    cases, base = read_suite(suite, questions, ignored=folder)
    if not (folder / DATABASE).exists() and (taken := [n for n in report.EXPORTS if (folder / n).exists()]):
        raise FrametalkError(f"{folder} has a {taken[0]} that is not from a review; choose another --out.")
    chat = Chat(settings)
    chat.home.cluster = cluster
    with _alone_in(folder), closing(Workbench(chat, candidates)) as workbench:
        known = "".join(review.id for review in chat.home.reviews.owned(LOCAL_OWNER)[:1])
        review = chat.home.reviews.open(LOCAL_OWNER, "run", suite.name, known, checks_looking)
        intake.take_in(review, cases, intake.from_disk(chat.home, review, base, settings.fps), on_progress)
        on_start(run := Run(review, candidates, batch))

        def append(case_id: int, candidate_id: int) -> None:
            row = exports.result_row(Findings(review, case_id), case_id, candidate_id)
            with writing(RESULTS), (folder / RESULTS).open("a", encoding="utf-8") as file:
                file.write(exports.as_jsonl(filter(None, [row])))

        write_exports(chat, review, [RESULTS])  # a killed run may have left half a line
        if cluster and run.done < run.total:
            cluster.start()
        run.work(workbench.using, on_progress, append)
        findings = write_exports(chat, review)
    if run.errors:
        raise FrametalkError(" ".join(dict.fromkeys(run.errors)))
    return findings


def open_folder(settings: Settings) -> tuple[Chat, Review]:
    if (settings.home / DATABASE).exists():
        chat = Chat(settings)
        for review in chat.home.reviews.owned(LOCAL_OWNER):
            return chat, review
    raise FrametalkError(f"{settings.home} holds no review; give the --out folder of a review run.")


def write_exports(chat: Chat, review: Review, names: Sequence[str] = report.EXPORTS) -> Findings:
    findings = Findings(review)
    for name in names:
        path = chat.settings.home / name
        with writing(name):
            partial = path.with_name(f"{name}.partial")
            partial.write_bytes(report.export(name, findings, chat.home.pictures).encode())
            partial.replace(path)
    return findings


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / "run.lock", timeout=0):
            yield
    except Timeout as error:
        raise FrametalkError(f"Another run is at work in {folder}.") from error

"""`frametalk review`: run a suite, judge it, and write what is handed over."""

import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline import AnswerSettings, FrametalkError, Progress, Settings
from pipeline.strings import count
from ui import wording
from ui.cli.options import option, options_for, or_variable, repeated
from ui.cli.serve import HostOption, PortOption, RayOption, ReplicasOption, listen, on_ray, until_interrupted
from ui.cli.terminal import print_aside, printable, progress_line
from ui.server.policy import Policy

if TYPE_CHECKING:
    from pipeline.review.results import ReviewResults

app = typer.Typer(help="Compare checkpoints on a suite of videos and photos.", rich_markup_mode=None)

RUN_OPTIONS = [name for name in Settings.model_fields if name not in ("model", "home")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of a run.")]


@app.command()
@options_for("answering", AnswerSettings)
@options_for("settings", Settings, *RUN_OPTIONS)
def run(
    suite: Annotated[Path, typer.Argument(help="A folder of media, or a CSV, JSONL or .xlsx file.")],
    out: Annotated[Path, option("out", "The folder to write. The same command resumes in it.")],
    model: Annotated[
        list[str] | None, repeated("model", "A candidate's checkpoint; repeat it for more.")
    ] = None,
    candidates: Annotated[Path | None, option("candidates", "A TOML or YAML file of candidates.")] = None,
    question: Annotated[
        list[str] | None, repeated("question", "To ask of a folder's every file.", "-q")
    ] = None,
    check_looking: Annotated[
        bool, option("check_looking", "Also ask with no video, and with the frames reversed.")
    ] = False,
    batch: Annotated[int, option("batch", "Questions that are answered at once.", min=1, max=64)] = 8,
    ray: RayOption = None,
    replicas: ReplicasOption = None,
    *,
    settings: Settings,
    answering: AnswerSettings,
) -> None:
    """Have each candidate answer each question. It saves as it goes, and resumes."""
    from pipeline.answerers.pool import default_budget
    from pipeline.review.candidates import only_candidate, read_candidates
    from pipeline.review.folder import run_in_folder
    from pipeline.review.runs import Run

    settings = _at_home_in(out, settings)
    names = or_variable("model", model) or ([] if candidates else [settings.model])
    if not all(names):
        raise FrametalkError("--model cannot be empty.")
    entered = [only_candidate(settings.model_copy(update={"model": name}), answering) for name in names]
    entered += read_candidates(candidates, settings, answering) if candidates else []
    runs: list[Run] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with on_ray(ray, replicas, entered[0].settings, default_budget()) as cluster, progress_line() as show:

        def on_progress(progress: Progress) -> None:
            left = wording.time_left(runs[0].seconds_left) if runs and progress.stage == "Answering" else ""
            show(Progress(progress.stage, progress.done, progress.total, left or progress.file))

        review_results = run_in_folder(
            suite.expanduser().absolute(),
            or_variable("question", question),
            entered,
            settings,
            checks_looking=check_looking,
            batch=batch,
            cluster=cluster,
            on_progress=on_progress,
            on_start=runs.append,
        )
    _summarize(review_results, out)
    print(printable(f"To judge the answers blind: frametalk review judge {shlex.quote(str(out))}"))


@app.command()
@options_for("policy", Policy, "auth", "public_host")
@options_for("settings", Settings, "cache", "media_cache_mb")
def judge(
    folder: Folder,
    host: HostOption = "127.0.0.1",
    port: PortOption = 7860,
    *,
    settings: Settings,
    policy: Policy,
) -> None:
    """Serve the pages on which people judge a run. It loads no model."""
    from pipeline.review.folder import open_review_folder, write_exports
    from ui.web.review.app import judging_server

    services, review = open_review_folder(_at_home_in(folder, settings))
    listener, url = listen(host, port, policy)
    with until_interrupted(), judging_server(services, review, listener, policy) as server:
        print(f"The review is at {url}", flush=True)
        server.wait()
    write_exports(services, review)


@app.command()
@options_for("settings", Settings, "cache", "media_cache_mb")
def report(folder: Folder, *, settings: Settings) -> None:
    """Write a run's report and exports again, with the verdicts so far."""
    from pipeline.review.folder import open_review_folder, write_exports

    _summarize(write_exports(*open_review_folder(_at_home_in(folder, settings))), folder)


def _at_home_in(folder: Path, settings: Settings) -> Settings:
    return settings.model_copy(update={"home": folder.expanduser().absolute()})


def _summarize(review_results: "ReviewResults", folder: Path) -> None:
    errors = [case.error for case in review_results.cases.values()] + [
        r.error for r in review_results.results.values()
    ]
    for error in filter(None, dict.fromkeys(errors)):
        print_aside(error)
    for one in review_results.summaries():
        right = f", {one.accuracy.hits} of {one.accuracy.trials} right" if one.accuracy else ""
        failed = f", {one.failures} failed" if one.failures else ""
        print(printable(f"{one.name}: {count(one.answers, 'answer')}{right}{failed}"))
    print(printable(f"The report is {folder / 'report.html'}"))

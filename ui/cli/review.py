"""`frametalk review` runs a suite, serves it for judging, and writes its report and exports."""

import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline import AnswerSettings, FrametalkError, Progress, Settings
from pipeline.strings import pluralize
from ui import wording
from ui.cli.options import option, options_for, or_env_var, repeated_option
from ui.cli.serve import (
    HostOption,
    PortOption,
    RayOption,
    ReplicasOption,
    listen,
    ray_cluster,
    until_interrupted,
)
from ui.cli.terminal import print_aside, printable, progress_line
from ui.server.policy import Policy

if TYPE_CHECKING:
    from pipeline.review.results import ReviewResults

app = typer.Typer(help="Compare checkpoints on a suite of videos and photos.", rich_markup_mode=None)

RUN_OPTIONS = [name for name in Settings.model_fields if name not in ("model", "home")]
Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="The folder that was given as --out to review run.")
]


@app.command()
@options_for("answer_settings", AnswerSettings)
@options_for("settings", Settings, *RUN_OPTIONS)
def run(
    suite: Annotated[
        Path,
        typer.Argument(
            help="The suite: a folder of videos and photos, or a CSV, JSONL or .xlsx file of questions."
        ),
    ],
    out: Annotated[
        Path,
        option(
            "out",
            "The folder to write the results to. Run the same command again to resume an interrupted run.",
        ),
    ],
    model: Annotated[
        list[str] | None,
        repeated_option(
            "model", "A checkpoint to run as a candidate. Repeat the option for more candidates."
        ),
    ] = None,
    candidates: Annotated[
        Path | None, option("candidates", "A TOML or YAML file that lists the candidates to run.")
    ] = None,
    question: Annotated[
        list[str] | None,
        repeated_option(
            "question",
            "A question to ask about every file in a suite folder. Repeat the option for more questions.",
            "-q",
        ),
    ] = None,
    check_looking: Annotated[
        bool,
        option(
            "check_looking",
            "Also ask each question with no video, and with the frames reversed, to check whether "
            "the answer depends on the video.",
        ),
    ] = False,
    batch: Annotated[
        int,
        option(
            "batch",
            "The number of questions to answer concurrently. Use 1 to compare timings.",
            min=1,
            max=64,
        ),
    ] = 8,
    ray: RayOption = None,
    replicas: ReplicasOption = None,
    *,
    settings: Settings,
    answer_settings: AnswerSettings,
) -> None:
    """Have each candidate answer each question of a suite.

    A candidate is a checkpoint with its settings. Answers are saved as they finish, so an interrupted run can
    be resumed.
    """
    from pipeline.answerers.pool import default_budget
    from pipeline.review.candidates import candidate_from_settings, read_candidates
    from pipeline.review.folder import run_in_folder
    from pipeline.review.runs import Run

    settings = _with_home(out, settings)
    names = or_env_var("model", model) or ([] if candidates else [settings.model])
    if not all(names):
        raise FrametalkError("--model cannot be empty.")
    all_candidates = [
        candidate_from_settings(settings.model_copy(update={"model": name}), answer_settings)
        for name in names
    ]
    all_candidates += read_candidates(candidates, settings, answer_settings) if candidates else []
    runs: list[Run] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        ray_cluster(ray, replicas, all_candidates[0].settings, default_budget()) as cluster,
        progress_line() as show,
    ):

        def on_progress(progress: Progress) -> None:
            left = wording.time_left(runs[0].seconds_left) if runs and progress.stage == "Answering" else ""
            show(Progress(progress.stage, progress.done, progress.total, left or progress.file))

        review_results = run_in_folder(
            suite.expanduser().absolute(),
            or_env_var("question", question),
            all_candidates,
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
    """Serve the web pages on which people judge a run's answers.

    No model is loaded.
    """
    from pipeline.review.folder import open_review_folder, write_exports
    from ui.web.review.app import judging_server

    services, review = open_review_folder(_with_home(folder, settings))
    listener, url = listen(host, port, policy)
    with until_interrupted(), judging_server(services, review, listener, policy) as server:
        print(f"The review is at {url}", flush=True)
        server.wait()
    write_exports(services, review)


@app.command()
@options_for("settings", Settings, "cache", "media_cache_mb")
def report(folder: Folder, *, settings: Settings) -> None:
    """Rewrite a run's report and exports with the latest verdicts."""
    from pipeline.review.folder import open_review_folder, write_exports

    _summarize(write_exports(*open_review_folder(_with_home(folder, settings))), folder)


def _with_home(folder: Path, settings: Settings) -> Settings:
    return settings.model_copy(update={"home": folder.expanduser().absolute()})


def _summarize(review_results: "ReviewResults", folder: Path) -> None:
    errors = [case.error for case in review_results.cases.values()] + [
        result.error for result in review_results.results.values()
    ]
    for error in filter(None, dict.fromkeys(errors)):
        print_aside(error)
    for summary in review_results.summaries():
        right = f", {summary.accuracy.hits} of {summary.accuracy.trials} right" if summary.accuracy else ""
        failed = f", {summary.failures} failed" if summary.failures else ""
        print(printable(f"{summary.name}: {pluralize(summary.answers, 'answer')}{right}{failed}"))
    print(printable(f"The report is {folder / 'report.html'}"))

"""Answers a recognised question from findings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pipeline.checks import wording
from pipeline.checks.finder import Finder
from pipeline.checks.patterns import QuestionKind
from pipeline.checks.questions import Question
from pipeline.checks.scenes import (
    MAX_SCENES,
    Scene,
    central_passages,
    checked_caption,
    printed_lines,
    scene_between,
    scenes_of,
)
from pipeline.checks.seen import EDGE_SECONDS
from pipeline.conversation import Evidence, Findings, Span, Still, Upload
from pipeline.events import Progress
from pipeline.evidence.source import SourceName
from pipeline.media.sections import scene_starts
from pipeline.strings import pluralize

MAX_SHOWN_FRAMES = 12
NEIGHBOUR_SECONDS = 6  # how far past a span to look for what comes next, if no cut comes sooner
MIN_TALK_SECONDS = 15
UNCHECKED_CAPTION = "Not described, because the model's description did not pass its check."
CAPTIONS_NOTE = "The times are measured. Each description is the model's, and only its subject was checked."


@dataclass(frozen=True)
class Reply:
    pieces: Iterable[str | Progress]  # the answer's text; a summary computes it while it is read
    evidence: tuple[Evidence, ...] = ()
    notices: Sequence[str] = ()


def reply_to(question: Question, files: Sequence[Upload], finder: Finder) -> Reply | None:
    """Return None if the model should answer after all. `files` are those that the question is about."""
    match question.kind:
        case "find":
            return _about_each([finder.find(file, question.phrases[0]) for file in files], _everywhere)
        case "said":
            return _said(files, finder, wants_quotes=False)
        case "transcript":
            return _said(files, finder, wants_quotes=True)
        case "when_said":
            return _when_said(question.phrases[0], files, finder)
        case "which_file":
            return _which_file([finder.seen(file, question.phrases[0]) for file in files])
        case "when" | "exists" | "count" | "first_time" | "last_time":
            all_findings = [finder.seen(file, question.phrases[0]) for file in files]
            return _about_each(all_findings, partial(_about_one_thing, question.kind))
    if len(files) > 1:
        return None
    match question.kind:
        case "summary" | "describe":
            return _summary(files[0], finder, quotes_one_scene=question.kind == "summary")
        case "opening" | "closing":
            scenes = scenes_of(finder.catalog.pictures, files[0], finder.shots(files[0]))
            if len(scenes) == 1:
                return None
            finder.verifier.require_a_yes([Still.of(files[0], scene.times[0]) for scene in scenes])
            lead, scene = (
                ("The first scene is at", scenes[0])
                if question.kind == "opening"
                else ("The last scene is at", scenes[-1])
            )
            return Reply(
                [f"{lead} {_described(finder, files[0], scene)}\n\n{CAPTIONS_NOTE}"],
                (Evidence(files[0], scene.times[:1]),),
            )
    all_findings = [finder.seen(files[0], phrase) for phrase in question.phrases]
    if question.is_tentative and not any(map(wording.sure_spans, all_findings)):
        return None
    if question.kind in ("next", "previous"):
        return _neighbour(all_findings[0], finder, is_next=question.kind == "next")
    return _reply(_order(question.kind, *all_findings), all_findings)


def _about_each(all_findings: Sequence[Findings], sentence: Callable[[Findings], str]) -> Reply:
    if len(all_findings) == 1:
        return _reply(sentence(all_findings[0]), all_findings)
    return _reply("\n\n".join(f"{each.upload.name}: {sentence(each)}" for each in all_findings), all_findings)


def _about_one_thing(kind: QuestionKind, findings: Findings) -> str:
    sure, sentence, subject = (
        wording.sure_spans(findings),
        wording.seen_at(findings),
        wording.quoted(findings.phrase),
    )
    if kind == "exists":
        return f"{'Yes' if sure else 'Possibly' if findings.spans else 'No'}. {sentence}"
    if not sure or kind == "when":
        return sentence
    if kind == "count":
        times = "once" if len(sure) == 1 else f"{len(sure)} times"
        return f"{times.capitalize() if findings.covers_all else f'At least {times}'}. {sentence}"
    if kind == "first_time":
        return f"{subject} is first seen at {wording.listed(sure[:1])}."
    return f"{subject} is last seen at {wording.listed(sure[-1:])}."


def _everywhere(findings: Findings) -> str:
    text_spans = [span for span in findings.spans if span.source != "seen"]
    lines = wording.quoted_passages(text_spans) or ["It was not found in any speech or on-screen text."]
    return "\n".join([wording.seen_at(findings), *lines] if findings.frames_checked else lines)


def _order(kind: QuestionKind, first: Findings, second: Findings) -> str:
    """Compare the first appearances of two things."""
    both = f"{wording.seen_at(first)} {wording.seen_at(second)}"
    if not (wording.sure_spans(first) and wording.sure_spans(second)):
        return f"The order cannot be told. {both}"
    gap = wording.sure_spans(second)[0].start - wording.sure_spans(first)[0].start
    if abs(gap) < EDGE_SECONDS:
        return f"They first appear at about the same time. {both}"
    verdict = {"is_before": "Yes. " if gap > 0 else "No. ", "is_after": "No. " if gap > 0 else "Yes. "}.get(
        kind, ""
    )
    return f"{verdict}{wording.quoted((first if gap > 0 else second).phrase)} comes first. {both}"


def _neighbour(findings: Findings, finder: Finder, is_next: bool) -> Reply:
    """Describe what is shown right after, or right before, the first appearance of a thing."""
    if not (sure := wording.sure_spans(findings)):
        return _reply(wording.seen_at(findings), [findings])
    video, span, duration = findings.upload, sure[0], findings.upload.info.duration or 0
    shots = finder.shots(video)
    cuts = [*scene_starts(shots, duration, MAX_SCENES), duration]
    if is_next:
        ends = (min(cut, span.end + NEIGHBOUR_SECONDS) for cut in cuts if cut > span.end + EDGE_SECONDS)
        start, end = span.end, next(ends, None)
    else:
        starts = (
            max(cut, span.start - NEIGHBOUR_SECONDS)
            for cut in reversed(cuts)
            if cut < span.start - EDGE_SECONDS
        )
        start, end = span.start, next(starts, None)
    if end is None:
        text = (
            "Nothing comes after it, because the video ends there."
            if is_next
            else "Nothing comes before it, because the video starts there."
        )
        return _reply(f"{wording.seen_at(findings)} {text}", [findings])
    scene = scene_between(shots, duration, *sorted((start, end)))
    lead = (
        f"{'After' if is_next else 'Before'} {wording.quoted(findings.phrase)} ({wording.listed([span])}), at"
    )
    reply = _reply(f"{lead} {_described(finder, video, scene)}\n\n{CAPTIONS_NOTE}", [findings])
    return replace(
        reply, evidence=(replace(reply.evidence[0], times=tuple(sorted({span.time, scene.times[0]}))),)
    )


def _which_file(all_findings: Sequence[Findings]) -> Reply:
    with_it = [findings for findings in all_findings if findings.spans]
    lines = [
        f"{findings.upload.name}: {wording.seen_at(findings)}"
        for findings in sorted(with_it, key=lambda each: not wording.sure_spans(each))
    ]
    if not with_it:
        lines.append(f"{wording.quoted(all_findings[0].phrase)} is not seen in any of the files.")
    elif len(with_it) < len(all_findings):
        lines.append("It is not seen in the rest.")
    return _reply("\n".join(lines), all_findings)


def _said(videos: Sequence[Upload], finder: Finder, wants_quotes: bool) -> Reply | None:
    """Say why there are no words, or quote them. A particular question about them is left to the model."""
    tracks = [finder.track(video, SourceName.SPEECH) for video in videos]
    if all(track.empty_reason for track in tracks):
        return Reply([" ".join([*(track.empty_reason for track in tracks), "There are no words to report."])])
    if not wants_quotes or len(videos) > 1:
        return None
    (track,), quoted = tracks, central_passages(tracks[0].passages)
    notices = [] if track.task.is_complete else [track.pending_notice()]
    text = wording.main_passages(quoted, len(track.passages))
    return Reply([text], (Evidence(videos[0], (), tuple(quoted)),), notices)


def _when_said(topic: str, videos: Sequence[Upload], finder: Finder) -> Reply:
    all_findings, blocks = [finder.in_text(video, topic, SourceName.SPEECH) for video in videos], []
    for findings in all_findings:
        track = finder.track(findings.upload, SourceName.SPEECH)
        sure = [span for span in findings.spans if span.sure]
        lines = wording.quoted_passages(sure or findings.spans)
        if not sure:
            passages = pluralize(len(track.passages), "passage")
            searched = f"{wording.quoted(topic)} is not found in the {passages} of the transcript."
            lines.insert(0, track.empty_reason or searched)
        blocks.append("\n".join([f"{findings.upload.name}:", *lines] if len(videos) > 1 else lines))
    return _reply("\n\n".join(blocks), all_findings)


def _summary(video: Upload, finder: Finder, quotes_one_scene: bool) -> Reply | None:
    """Summarize scene by scene, and quote the main passages. The model gets one scene without a talk."""
    scenes = scenes_of(finder.catalog.pictures, video, finder.shots(video))
    if len(scenes) == 1 and not quotes_one_scene:
        return None
    transcript = finder.track(video, SourceName.SPEECH)
    notices = [] if transcript.task.is_complete else [transcript.empty_reason or transcript.pending_notice()]
    if len(scenes) == 1:
        if sum(passage.end - passage.start for passage in transcript.passages) < MIN_TALK_SECONDS:
            return None
        scenes = []
    else:
        finder.verifier.require_a_yes([Still.of(video, scene.times[0]) for scene in scenes])
    quoted = central_passages(transcript.passages)

    def pieces() -> Iterator[str | Progress]:
        for number, scene in enumerate(scenes, 1):
            yield Progress("Describing", number, len(scenes))
            yield f"- {_described(finder, video, scene)}\n"
        blocks = [wording.main_passages(quoted, len(transcript.passages))] if quoted else []
        yield "\n\n".join(blocks) if not scenes else "\n" + "\n\n".join([*blocks, CAPTIONS_NOTE])

    return Reply(
        pieces(), (Evidence(video, tuple(scene.times[0] for scene in scenes), tuple(quoted)),), notices
    )


def _described(finder: Finder, video: Upload, scene: Scene) -> str:
    sentences = []
    if caption := checked_caption(finder.verifier, video, scene):
        sentences.append(caption if caption.endswith("…") else f"{caption}.")
    if lines := printed_lines(finder.catalog.pictures, video, scene):
        sentences.append(f"The screen reads {wording.quoted(' / '.join(lines))}.")
    return f"{wording.between(scene.start, scene.end)}: {' '.join(sentences) or UNCHECKED_CAPTION}"


def _reply(text: str, all_findings: Sequence[Findings]) -> Reply:
    if checked := [findings for findings in all_findings if findings.frames_checked]:
        text += f"\n\n{wording.coverage(checked)}"
    by_file: dict[Upload, list[Span]] = defaultdict(list)
    for findings in all_findings:
        by_file[findings.upload] += findings.spans
    evidence = []
    for upload, spans in by_file.items():
        best = sorted(spans, key=lambda span: not span.sure)[:MAX_SHOWN_FRAMES]
        times = tuple(sorted({span.time for span in best})) if upload.info.kind == "video" else ()
        evidence.append(Evidence(upload, times, spans=tuple(spans)))
    notices = dict.fromkeys(notice for findings in all_findings for notice in findings.notices)
    return Reply([text], tuple(evidence), list(notices))

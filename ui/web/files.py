"""Describes a chat's files to the page's scripts."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from pipeline import FrametalkError, Span
from pipeline.checks.wording import between
from pipeline.conversation import Shown, Upload
from pipeline.events import Turn
from pipeline.evidence.subtitles import pair_subtitles
from pipeline.media.strips import strip_count
from pipeline.planning.references import with_distinct_names
from pipeline.strings import clock, pluralize
from pipeline.turn import PREPARING_CHECKS
from ui import wording
from ui.web.outbox import Outgoing, Work


def file_state(upload: Upload) -> dict[str, object]:
    return {
        "id": upload.id,
        "name": upload.name,
        "kind": upload.info.kind,
        "details": wording.describe_media(upload.info),
        "duration": upload.info.duration,
        "start": upload.info.start,
        "has_picture": upload.info.has_picture,
        "is_tall": upload.info.height > upload.info.width
        and strip_count(upload.info.width, upload.info.height) > 1,
        "is_cut": upload.info.origin is not None,
    }


def files_state(turns: Sequence[Turn], works: Sequence[Work]) -> dict[str, dict[str, object]]:
    """Return the state of each file, keyed by upload id, in the order of the conversation."""
    files = {shown.upload.id: _shown_state(shown) for turn in turns for shown in turn.media}
    for work in works:
        files |= {upload.id: file_state(upload) for upload in work.uploads if upload.id not in files}
        files |= {shown.upload.id: _shown_state(shown) for shown in work.media or ()}
        for upload in work.uploads:
            files[upload.id] |= _status(work, upload)
    all_evidence = [*(turn.evidence for turn in turns), *(work.evidence for work in works)]
    for evidence in (evidence for of_turn in all_evidence for evidence in of_turn):
        is_retrieval = evidence.times or evidence.passages or evidence.screen_text or evidence.named_times
        if evidence.spans or not is_retrieval:  # the latest search wins
            files[evidence.upload.id]["marks"] = list(map(_mark, evidence.spans))
    sent = [*(turn.uploads for turn in turns), *(work.uploads for work in works)]
    for upload in chain(*with_distinct_names(sent)):
        files[upload.id]["name"] = upload.name
    # A pairing error is reported on the message that has the subtitle file.
    with suppress(FrametalkError):
        for video_id, subtitles in pair_subtitles(sent).items():
            files[video_id]["subtitles"] = subtitles.id
    return files


def _shown_state(shown: Shown) -> dict[str, object]:
    if shown.times:
        summary = pluralize(len(shown.times), "frame")
    elif not shown.upload.info.has_picture:
        summary = "the model gets its transcript"
    elif shown.strips > 1:
        summary = pluralize(shown.strips, "strip")
    else:
        rows, columns = shown.tiles
        summary = "seen whole" if shown.tiles == (1, 1) else f"{columns}x{rows} tiles and an overview"
    frames = [{"time": time, "label": clock(time)} for time in shown.times]
    return {**file_state(shown.upload), "frames": frames, "seen": summary}


def _mark(span: Span) -> dict[str, object]:
    how = span.source if span.sure else f"possibly {span.source}"
    return {
        "start": span.start,
        "end": span.end,
        "sure": span.sure,
        "label": f"{between(span.start, span.end)} {how}: {span.text}",
    }


def _status(work: Work, upload: Upload) -> dict[str, object]:
    progress = work.progress
    if progress and progress.stage == PREPARING_CHECKS:  # a question need not wait for this
        return {"status": "Ready"}
    if progress and progress.file == upload.name:
        if progress.stage == "Checking":
            return {"status": str(progress)}
        return {"status": str(progress), "watched": progress.done - 1 if progress.stage == "Watching" else 0}
    if isinstance(work, Outgoing) or work.error:
        return {}
    if work.ended.is_set():
        return {"status": "Ready"}
    names = [upload.name for upload in work.uploads]
    is_past = progress and progress.file in names and names.index(upload.name) < names.index(progress.file)
    return {"status": "Ready"} if is_past else {"status": "Waiting", "watched": 0}

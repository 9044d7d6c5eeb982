"""Expands a message's evidence into plain media and text, since a model family knows nothing of evidence."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.conversation import Evidence, Excerpt, Message, Passage, Shown, Still, TextKind, Upload
from pipeline.strings import clock

TEXT_KINDS: tuple[TextKind, ...] = ("said", "written")


def as_prompted(message: Message) -> Message:
    """Return the message with its evidence frames added to its media, and everything else to its text."""
    if not message.evidence and not message.preamble:
        return message
    frames = [shown for evidence in message.evidence for shown in evidence_frames(evidence)]
    blocks = [message.preamble] if message.preamble else []
    # Most families have no way to put a time on a frame, so the text gives it.
    with_frames = [evidence for evidence in message.evidence if evidence.times]
    for evidence in with_frames:
        name = evidence.upload.name if len(with_frames) > 1 else "the video"
        blocks.append(f"The added frames are from {name} at {', '.join(map(clock, evidence.times))}.\n")
    for kind in TEXT_KINDS:
        with_text = [evidence for evidence in message.evidence if evidence.text(kind)]
        for evidence in with_text:
            is_video = evidence.upload.info.kind == "video"
            name = evidence.upload.name if len(with_text) > 1 else f"the {evidence.upload.info.kind}"
            lines = (as_line(passage) if is_video else f"{passage.text}\n" for passage in evidence.text(kind))
            blocks.append(f"What is {kind} in {name}:\n{''.join(lines)}")
    text = "\n".join([*blocks, message.text])
    return replace(message, text=text, media=(*message.media, *frames), evidence=(), preamble="")


def evidence_frames(evidence: Evidence) -> list[Shown]:
    if evidence.tiles != (1, 1):
        return [Still.of(evidence.upload, time, evidence.tiles) for time in evidence.times]
    return [Excerpt(evidence.upload, evidence.times)] if evidence.times else []


def as_reported(shown: Shown) -> Shown:
    """Return a prompt's media as `Showing` reports it: as frames of the file that the user sent."""
    if isinstance(shown, Still):
        return Shown(shown.video, (shown.time,), shown.tiles)
    return Shown(shown.upload, shown.times) if isinstance(shown, Excerpt) else shown


def as_line(passage: Passage) -> str:
    return f"[{clock(passage.start)}] {passage.text}\n"


def file_names(uploads: Sequence[Sequence[Upload]]) -> str:
    """Name a chat's files for the last of these messages, if it adds one and there are several."""
    pictures = [[upload for upload in sent if upload.info.kind != "subtitles"] for sent in uploads]
    names = [f"{upload.name} ({upload.info.kind})" for sent in pictures for upload in sent]
    return f"The files so far are, in order: {', '.join(names)}.\n" if pictures[-1] and len(names) > 1 else ""

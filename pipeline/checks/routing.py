"""Decides whether a turn is answered from checks, and about which of the chat's files."""

from collections.abc import Sequence

from pipeline.checks.questions import FIND_COMMAND, Question, recognize
from pipeline.conversation import Upload
from pipeline.errors import FrametalkError
from pipeline.planning.times import parse_time_ranges, video_named, without_file_name


def route(
    text: str, uploads: Sequence[Sequence[Upload]], earlier: Sequence[str], model_only: bool
) -> tuple[Question, list[Upload]] | None:
    """Return (the question, the files that it is about), or None if the model answers.

    `uploads` has the files of each message, ending with this one's. `earlier` has the earlier questions.
    """
    pictures = [[upload for upload in sent if upload.info.kind != "subtitles"] for sent in uploads]
    named = video_named(text, pictures)
    files = [named] if named else next(filter(None, reversed(pictures)), [])
    if named:
        is_command = text.startswith(FIND_COMMAND)
        text = without_file_name(text, named, "" if is_command else "the video")
    question = recognize(text, earlier)
    if question and question.kind == "find":
        if not files:
            raise FrametalkError(f"{FIND_COMMAND} searches a video or a photo; attach one first.")
        return question, files
    if model_only or not question or not files or parse_time_ranges(text, 0):
        return None
    if question.kind == "which_file":
        every_file = list({upload.sha256: upload for sent in pictures for upload in sent}.values())
        return (question, every_file) if len(every_file) > 1 else None
    # The model sees a photo well enough by itself.
    return (question, files) if all(file.info.kind == "video" for file in files) else None

"""Decides whether a turn is answered from checks, and about which of the chat's files."""

from collections.abc import Sequence

from pipeline.checks.questions import FIND_COMMAND, Question, recognize
from pipeline.conversation import Upload
from pipeline.errors import FrametalkError
from pipeline.planning.references import video_named, with_distinct_names, without_file_name
from pipeline.planning.times import named_times


def route(
    text: str, uploads: Sequence[Sequence[Upload]], earlier: Sequence[str], model_only: bool
) -> tuple[Question, list[Upload]] | None:
    """Return (the question, the files that it is about), or None if the model answers.

    `uploads` has the files of each message, ending with this one's. `earlier` has the earlier questions.
    """
    media = [
        [each for each in sent if each.info.kind != "subtitles"] for sent in with_distinct_names(uploads)
    ]
    named = video_named(text, uploads)
    files = [named] if named else next(filter(None, reversed(media)), [])
    if named:
        is_command = text.startswith(FIND_COMMAND)
        text = without_file_name(text, named, "" if is_command else "the video")
    question = recognize(text, earlier)
    if question and question.kind == "find":
        if not files:
            raise FrametalkError(f"{FIND_COMMAND} searches a video or a photo; attach one first.")
        return question, files
    if model_only or not files:
        return None
    if not any(file.info.has_picture for file in files):
        return _about_sound(None if named_times(text, 0) else question), files
    if not question or named_times(text, 0):
        return None
    if question.kind == "which_file":
        every_file = list(
            {upload.sha256: upload for sent in media for upload in sent if upload.info.has_picture}.values()
        )
        return (question, every_file) if len(every_file) > 1 else None
    # The model sees a photo well enough by itself.
    return (question, files) if all(file.info.kind == "video" for file in files) else None


def _about_sound(question: Question | None) -> Question:
    """Read any question as one about the speech. "said" leaves it to the model if there is speech."""
    match question:
        case Question("transcript" | "summary" | "describe"):
            return Question("transcript")
        case Question("when_said" | "when" | "first_time" | "last_time", phrases):
            return Question("when_said", phrases)
    return Question("said")

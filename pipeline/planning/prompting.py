"""Expands a message's evidence into plain media and text, since a model family knows nothing of evidence."""

from dataclasses import replace

from pipeline.conversation import Message, Passage, Shown
from pipeline.strings import clock


def as_prompted(message: Message) -> Message:
    """Return the message with its evidence frames added to its media, and its passages to its text."""
    if not message.evidence:
        return message
    frames = [Shown(evidence.upload, evidence.times) for evidence in message.evidence if evidence.times]
    spoken = [evidence for evidence in message.evidence if evidence.passages]
    blocks = [
        f"What is said in {evidence.upload.name if len(spoken) > 1 else 'the video'}:\n"
        + "".join(map(as_line, evidence.passages))
        for evidence in spoken
    ]
    return replace(
        message, text="\n".join([*blocks, message.text]), media=(*message.media, *frames), evidence=()
    )


def as_line(passage: Passage) -> str:
    return f"[{clock(passage.start)}] {passage.text}\n"

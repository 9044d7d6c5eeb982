"""Exports a chat as JSON or Markdown."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict

from pipeline.conversation import Shown, describe_times
from pipeline.events import Turn
from pipeline.store.chats import ChatSummary
from pipeline.strings import clock

JSON_VERSION = 1


def to_json(chat: ChatSummary, turns: Sequence[Turn]) -> str:
    document = {"version": JSON_VERSION, **asdict(chat), "turns": [asdict(turn) for turn in turns]}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def to_markdown(chat: ChatSummary, turns: Sequence[Turn]) -> str:
    blocks = [f"# {_escape(chat.title)}"]
    for turn in turns:
        blocks += ["## You", *(f"*{_describe(shown)}*" for shown in turn.media), _escape(turn.question)]
        for evidence in turn.evidence:
            blocks.append(f"*Looked up in {_describe(Shown(evidence.upload, evidence.times))}*")
            blocks += [f"*{describe_times(evidence.named_times)}*"] if evidence.named_times else []
            blocks += [f"> {clock(passage.start)} {_escape(passage.text)}" for passage in evidence.passages]
            blocks += [
                f"> {clock(line.start)} On screen: {_escape(line.text)}" for line in evidence.screen_text
            ]
        author = "Frametalk, from checks by " if turn.answered_by == "checks" else ""
        blocks.append(f"## {author}{_escape(turn.model.name)}")
        if turn.answer:
            blocks += [_escape(turn.answer.answer), *(f"> {_escape(text)}" for text in turn.answer.notices)]
        if turn.answer is None or turn.answer.finish == "stopped":
            blocks.append("> This answer was not finished.")
    return "\n\n".join(block for block in blocks if block) + "\n"


def _describe(shown: Shown) -> str:
    name = _escape(shown.upload.name)
    if origin := shown.upload.info.origin:
        name += f", region {','.join(map(str, origin.box))}" if origin.box else ""
        name += "" if origin.time is None else f", at {origin.time:.1f} s"
    if not shown.times:
        return name
    return f"{name}, frames at {', '.join(f'{time:.1f}' for time in shown.times)} s"


def _escape(text: str) -> str:
    """Escape Markdown, so that a viewer never renders the text as a tag, link, image or heading."""
    text = re.sub(r"[\\`*_\[\]<&#~|]", r"\\\g<0>", text)
    return re.sub(r"^( *)([=-])(?=[=\- ]*$)", r"\1\\\2", text, flags=re.MULTILINE)  # a heading's underline

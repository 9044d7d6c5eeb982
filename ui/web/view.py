"""Renders a tab's state into the parts of the chat page."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from pipeline import FrametalkError, Progress, Span
from pipeline.checks.wording import between
from pipeline.conversation import Evidence, Shown, Upload, describe_times
from pipeline.events import Turn
from pipeline.evidence.subtitles import pair_subtitles
from pipeline.media.strips import strip_count
from pipeline.owner import LOCAL_OWNER
from pipeline.planning.references import with_distinct_names
from pipeline.strings import clock, pluralize
from pipeline.turn import PREPARING_CHECKS
from ui import wording
from ui.server.policy import Policy
from ui.server.templates import TEMPLATES, render
from ui.web.links import Linker
from ui.web.markdown import render_answer
from ui.web.outbox import Outgoing, Work
from ui.web.tab import Tab

TEMPLATES.filters.update(
    answer=render_answer,
    author=wording.author,
    figures=wording.figures,
    media=wording.describe_media,
    model=wording.describe_model,
    clock=clock,
    understood=describe_times,
    hours=wording.hours,
)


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


class View:
    """Renders one tab. This happens often during an answer, so saved turns are reread only on a change."""

    def __init__(self, tab: Tab, user: str, policy: Policy) -> None:
        self._tab = tab
        self._visitor = {
            "user": user,
            "is_guest": tab.owner.is_guest,
            "goes_by_cookie": not user and tab.owner != LOCAL_OWNER,
            "policy": policy,
        }
        self._version: object = None
        self._turns: list[Turn] = []
        self._title = ""
        self._saved: dict[str, str] = {}

    def parts(self, loading: Progress) -> dict[str, str]:
        tab, model = self._tab, self._tab.chat.model
        chat_id, draft_prefill = tab.chat_id, tab.draft_prefill
        # Copy the messages, because the outbox thread keeps updating them and the parts must be consistent.
        messages = [replace(message) for message in tab.outbox.messages(chat_id)]
        self._read_saved(chat_id, messages)
        saved_ids = {turn.id for turn in self._turns}
        # Hide a message whose turn was removed by Undo while its answer is still stopping.
        messages = [
            message for message in messages if message.turn_id is None or message.turn_id in saved_ids
        ]
        live = next((message for message in messages if message.is_live), None)
        state = {
            "answering": live is not None,
            "files": self._files([*messages, draft_prefill] if draft_prefill else messages),
            "notices": [*draft_prefill.notices, draft_prefill.error] if draft_prefill else [],
        }
        return {
            **self._saved,
            "header": render("header", title=self._title, model=model, loading=loading),
            "outbox": render("outbox", messages=messages, linker=self._linker, model=model, loading=loading),
            "controls": render("controls", live=live),
            "state": json.dumps(state),
        }

    def _read_saved(self, chat_id: str, messages: Sequence[Outgoing]) -> None:
        tab = self._tab
        answering = tab.chat.is_answering(chat_id, owner=tab.owner)
        version = (
            tab.actions,
            chat_id,
            answering,
            [(message.key, message.turn_id, message.error) for message in messages],
        )
        if version == self._version:
            return
        self._version = version
        self._turns = tab.history.turns(chat_id)
        chats = tab.history.chats()
        self._title = next((chat.title for chat in chats if chat.id == chat_id), "New chat")
        live = {message.turn_id for message in messages}
        turns = [turn for turn in self._turns if turn.id not in live]
        starting = any(message.is_live and not message.turn_id for message in messages)
        if starting and turns and turns[-1].answer is None:
            turns.pop()  # The turn was just saved, and its message does not have the turn id yet.
        is_idle = all(message.error and not message.turn_id for message in messages)
        self._saved = {
            "chats": render("chats", chats=chats, open_id=chat_id, **self._visitor),
            "turns": render(
                "turns",
                turns=turns,
                linker=self._linker,
                is_idle=is_idle,
                is_empty=not messages,
                answering=answering,
                ratings=tab.feedback.ratings(),
                **self._visitor,
            ),
        }

    def _linker(self, turn_id: int | None, question: str, evidence: Sequence[Evidence]) -> Linker:
        return Linker(question, [turn.uploads for turn in self._turns if turn.id <= (turn_id or 0)], evidence)

    def _files(self, works: Sequence[Work]) -> dict[str, dict[str, object]]:
        """Return the state of each file, keyed by upload id, in the order of the conversation."""
        files = {shown.upload.id: _shown_state(shown) for turn in self._turns for shown in turn.media}
        for work in works:
            files |= {upload.id: file_state(upload) for upload in work.uploads if upload.id not in files}
            files |= {shown.upload.id: _shown_state(shown) for shown in work.media or ()}
            for upload in work.uploads:
                files[upload.id] |= _status(work, upload)
        all_evidence = [*(turn.evidence for turn in self._turns), *(work.evidence for work in works)]
        for evidence in (evidence for of_turn in all_evidence for evidence in of_turn):
            if evidence.spans or not (
                evidence.times or evidence.passages or evidence.screen_text or evidence.named_times
            ):
                files[evidence.upload.id]["marks"] = list(
                    map(_mark, evidence.spans)
                )  # the latest search wins
        sent = [*(turn.uploads for turn in self._turns), *(work.uploads for work in works)]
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

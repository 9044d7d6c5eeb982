"""What fits in the context: how many frames a message gets, and what goes when a chat outgrows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline.answerers.base import TokenCosts
from pipeline.conversation import Message, Shown, Upload
from pipeline.errors import ContextLengthError
from pipeline.planning.prompting import as_prompted
from pipeline.settings import Detail
from pipeline.strings import count

MAX_UNITS = 1024  # for one file, before the context is counted
REGION_UNITS = 5  # a marked region is asked about at once, and is a close look already


@dataclass(frozen=True)
class Budget:
    costs: TokenCosts
    context: int
    detail: Detail = "balanced"

    @property
    def frame_edge(self) -> int:
        return self.costs.frame_edge(self.detail)

    @property
    def prompt_limit(self) -> int:
        """An eighth is kept for the answer. It is fixed, so that no setting moves an earlier compaction."""
        return self.context * 7 // 8

    @property
    def media_limit(self) -> int:
        """For one message. The rest is for talking about them."""
        return self.context * 3 // 4

    @property
    def passage_limit(self) -> int:
        """For one video in one turn: some four minutes of talk, in the default context."""
        return self.context // 8

    def holds_whole(self, transcript: str) -> bool:
        """With a margin for its heading. The first test spares an hour's text the tokenizer."""
        limit = self.passage_limit * 9 // 10
        return len(transcript) < 10 * limit and self.costs.text_tokens(transcript) < limit

    def evidence_room(self, messages: Sequence[Message]) -> int:
        """For the last message. Evidence may push out old text and files, but not the files sent last."""
        *earlier, last = messages
        newest = () if last.media else next((m.media for m in reversed(earlier) if m.media), ())
        fixed = [*(m for m in earlier if m.role == "system"), replace(last, media=last.media or newest)]
        return min(self.prompt_limit - _total(list(map(self._measure, fixed))), self.context // 4)

    def plan(
        self,
        uploads: Sequence[Upload],
        frames: Callable[[Upload], int],
        sample: Callable[[Upload, int], Shown],
    ) -> tuple[tuple[Shown, ...], list[str]]:
        """How one message's files are shown, and notices. If they do not fit, the largest give way first."""

        def draft(upload: Upload, limit: int) -> Shown:
            info = upload.info
            if info.duration is not None:
                shown = min(frames(upload), limit, self.costs.max_frames or limit)
                return Shown(upload, times=(info.duration,) * shown, edge=self.frame_edge)
            if info.kind == "subtitles":
                return Shown(upload)
            return Shown(
                upload,
                tiles=self.costs.tiles(info, min(limit, REGION_UNITS) if info.origin else limit, self.detail),
            )

        def tokens(drafts: list[Shown]) -> int:
            return sum(self.costs.media_tokens(s) for s in drafts if s.upload.info.kind != "subtitles")

        wanted = drafts = [draft(upload, MAX_UNITS) for upload in uploads]
        limit = max((len(shown.times) or shown.tiles[0] * shown.tiles[1] + 1 for shown in wanted), default=1)
        while limit > 1 and tokens(drafts) > self.media_limit:
            limit -= 1
            drafts = [draft(upload, limit) for upload in uploads]

        notices = [notice for upload in uploads for notice in upload.info.notices]
        notices += [
            _reduced(full, shown) for full, shown in zip(wanted, drafts, strict=True) if shown != full
        ]
        media = [replace(sample(s.upload, len(s.times)), edge=s.edge) if s.times else s for s in drafts]
        return tuple(media), notices

    def fit(self, messages: Sequence[Message]) -> tuple[list[Message], str | None]:
        """The messages to show the model, and a notice if the last one pushed anything out.

        Every earlier compaction is replayed, so the result depends on the conversation alone: a later
        turn extends the same prompt, and its cached prefix stays valid.
        """
        system = [message for message in messages if message.role == "system"]
        reserved = sum(self._measure(message).tokens for message in system)
        kept: list[_Measured] = []
        notice = None
        for message in messages:
            if message.role != "system":
                kept.append(self._measure(message))
            if message.role == "user":
                notice = None
                if reserved + _total(kept) > self.prompt_limit:
                    kept, notice = self._compact(kept, reserved)
        if (needed := reserved + _total(kept)) > self.prompt_limit:
            raise ContextLengthError(
                f"This message needs about {needed:,} tokens and the model has room for "
                f"{self.prompt_limit:,}; shorten it or attach fewer files."
            )
        return [*system, *(entry.message for entry in kept)], notice

    def _measure(self, message: Message) -> "_Measured":
        text = max(self.costs.text_tokens(message.text), len(message.token_ids))
        media = [self.costs.media_tokens(shown) for shown in message.media]
        text += self.costs.message_tokens
        if not message.evidence:
            return _Measured(message, text, media)
        whole = self._measure(as_prompted(message)).tokens
        return _Measured(message, text, media, whole - text - sum(media))

    def _compact(self, kept: list["_Measured"], reserved: int) -> tuple[list["_Measured"], str]:
        """Down to half the context: evidence goes first, then old text, then the oldest media."""
        target = self.context // 2 - reserved
        *earlier, last = kept
        stripped = sum(bool(entry.message.evidence) for entry in earlier)
        kept = [*(self._measure(replace(entry.message, evidence=())) for entry in earlier), last]
        total, cut = _total(kept), 0
        # Whole exchanges, so that the rest still starts with a question.
        while cut < len(kept) - 1 and (total > target or kept[cut].message.role != "user"):
            total -= kept[cut].text_tokens
            cut += 1

        # The files of the messages that went move to the first that stays, in their order.
        files = [
            (shown, tokens, age)
            for age, entry in enumerate(kept[:cut])
            for shown, tokens in zip(entry.message.media, entry.media_tokens, strict=True)
        ]
        # Those sent last are what the chat is about, so they go only if nothing else makes room.
        newest = max((age for age, entry in enumerate(kept) if entry.message.media), default=None)
        dropped = []
        while files and total > (self.prompt_limit - reserved if files[0][2] == newest else target):
            shown, tokens, _ = files.pop(0)
            dropped.append(shown.upload.name)
            total -= tokens

        first = kept[cut].message
        first = replace(first, media=(*(shown for shown, _, _ in files), *first.media))
        gone = [f"what was looked up for {count(stripped, 'earlier question')}"] * bool(stripped)
        gone += [f"the text of {count(cut, 'earlier message')}"] * bool(cut) + dropped
        notice = (
            f"The context is full, so the model no longer sees {', or '.join(gone)}. The saved chat is whole."
        )
        return [self._measure(first), *kept[cut + 1 :]], notice


@dataclass(frozen=True)
class _Measured:
    message: Message
    text_tokens: int
    media_tokens: list[int]
    evidence_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.text_tokens + sum(self.media_tokens) + self.evidence_tokens


def _total(entries: Sequence[_Measured]) -> int:
    return sum(entry.tokens for entry in entries)


def _reduced(full: Shown, shown: Shown) -> str:
    how = f"{len(shown.times)} frames instead of {len(full.times)}" if shown.times else "less detail"
    return f"To fit the context, {shown.upload.name} is shown with {how}."

"""Tokenizing a prompt so that only the template can produce special tokens."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from pipeline.engine.prompt import Segment, VisualSpan


@dataclass(frozen=True)
class Markup:
    """Text from the chat template or the processor, in which a special token is one."""

    text: str


# A plain string is what a user or a model wrote, and stays text. A tuple is token ids.
Piece = Markup | str | tuple[int, ...] | VisualSpan


class PromptTokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        description = tokenizer.to_str()
        self.backend = _for_text(description)
        # SentencePiece's put a space before a text, but not again after a special token.
        later = description.replace('"prepend_scheme":"first"', '"prepend_scheme":"never"')
        self._later = self.backend if later == description else _for_text(later)
        sample = self.backend.encode("a")
        self._start = tuple(sample.ids[: sample.special_tokens_mask.index(0)])
        added = self.backend.get_added_tokens_decoder()
        self._special = {token.content: token_id for token_id, token in added.items() if token.special}
        longest_first = sorted(self._special, key=len, reverse=True)
        self._split = re.compile(f"({'|'.join(map(re.escape, longest_first))})").split

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def decodes_to(self, token_ids: tuple[int, ...], text: str) -> bool:
        """Whether these tokens are this answer. They are not once a stop string has cut the text short."""
        return bool(token_ids) and self.backend.decode(token_ids, skip_special_tokens=False).lstrip() == text

    def started(self, segments: list[Segment]) -> list[Segment]:
        """With the start token that the tokenizer adds, unless the template wrote it."""
        has_start = not self._start or segments[0] == self._start
        return segments if has_start else [self._start, *segments]

    def segments(self, pieces: Iterable[Piece], apart: bool = False) -> list[Segment]:
        """Neighbouring text is tokenized together, whoever wrote it, exactly as one whole string would be.

        With `apart`, what follows a picture is tokenized as a text of its own.
        """
        segments: list[Segment] = []
        for is_text, run in groupby(self._without_markup(pieces), key=lambda piece: isinstance(piece, str)):
            if is_text:
                is_first = not segments or (apart and isinstance(segments[-1], VisualSpan))
                tokenizer = self.backend if is_first else self._later
                segments.append(tokenizer.encode("".join(map(str, run)), add_special_tokens=False).ids)
            else:
                segments += (piece for piece in run if not isinstance(piece, str))
        return [segment for segment in segments if len(segment)]

    def _without_markup(self, pieces: Iterable[Piece]) -> Iterator[str | tuple[int, ...] | VisualSpan]:
        for piece in pieces:
            if isinstance(piece, Markup):
                for index, text in enumerate(self._split(piece.text)):
                    yield (self._special[text],) if index % 2 else text
            else:
                yield piece


def read_end_tokens(folder: Path, tokenizer: Any) -> frozenset[int]:
    path = folder / "generation_config.json"
    ends = json.loads(path.read_bytes()).get("eos_token_id") if path.exists() else None
    return frozenset([tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]) - {None}


def _for_text(description: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(description)
    tokenizer.encode_special_tokens = True
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer

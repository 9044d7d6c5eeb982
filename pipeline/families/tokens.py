"""Tokenizing a prompt so that only the template can produce special tokens."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from tokenizers import Tokenizer

from pipeline.engine.prompt import Segment, Visual


@dataclass(frozen=True)
class Markup:
    """Text from the chat template or the processor, in which a special token is one."""

    text: str


# A plain string is what a user or a model wrote, and stays text. A tuple is token ids.
Piece = Markup | str | tuple[int, ...] | Visual


class PromptTokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.backend = Tokenizer.from_str(tokenizer.to_str())  # a copy, because of the next lines
        self.backend.encode_special_tokens = True
        self.backend.no_truncation()
        self.backend.no_padding()
        added = self.backend.get_added_tokens_decoder()
        self._special = {token.content: token_id for token_id, token in added.items() if token.special}
        longest_first = sorted(self._special, key=len, reverse=True)
        self._split = re.compile(f"({'|'.join(map(re.escape, longest_first))})").split

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def spells(self, token_ids: tuple[int, ...], text: str) -> bool:
        """Whether these tokens are this answer. They are not once a stop string has cut the text short."""
        return bool(token_ids) and self.backend.decode(token_ids, skip_special_tokens=False).lstrip() == text

    def segments(self, pieces: Iterable[Piece]) -> list[Segment]:
        """Neighbouring text is tokenized together, whoever wrote it, exactly as one whole string would be."""
        segments: list[Segment] = []
        for is_text, run in groupby(self._without_markup(pieces), key=lambda piece: isinstance(piece, str)):
            if is_text:
                segments.append(self.encode("".join(map(str, run))))
            else:
                segments += (piece for piece in run if not isinstance(piece, str))
        return [segment for segment in segments if len(segment)]

    def _without_markup(self, pieces: Iterable[Piece]) -> Iterator[str | tuple[int, ...] | Visual]:
        for piece in pieces:
            if isinstance(piece, Markup):
                for index, text in enumerate(self._split(piece.text)):
                    yield (self._special[text],) if index % 2 else text
            else:
                yield piece

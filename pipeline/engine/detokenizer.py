"""Tokens to text that is safe to show."""

from collections.abc import Callable, Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

# Takes one answer's tokens in turn, and gives the whole characters that each completes.
Speller = Callable[[int], str]


def speller(tokenizer: Tokenizer) -> Speller:
    stream = DecodeStream(skip_special_tokens=True)
    return lambda token: stream.step(tokenizer, token) or ""


def speller_by_decoding(decode: Callable[[list[int]], str]) -> Speller:
    """For a tokenizer that cannot stream."""
    tokens: list[int] = []
    given = 0

    def spell(token: int) -> str:
        nonlocal given
        tokens.append(token)
        piece = decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")[given:]
        given += len(piece)
        return piece

    return spell


class TextStream:
    """Releases text only once it is whole characters and cannot be the start of a stop string."""

    def __init__(self, spell: Speller, stops: Sequence[str]) -> None:
        self.text = ""  # all that has been released
        self.stopped = False
        self._spell = spell
        self._stops = stops
        self._held = ""

    def push(self, token: int) -> str:
        self._held += self._spell(token)
        if not self.text:
            self._held = self._held.lstrip()  # the space after "Assistant:" belongs to the template

        found = [at for stop in self._stops if (at := self._held.find(stop)) >= 0]
        if found:
            self.stopped = True
            self._held = self._held[: min(found)]
            return self.flush()

        undecided = (
            at
            for at in range(len(self._held))
            if any(stop.startswith(self._held[at:]) for stop in self._stops)
        )
        return self._release(next(undecided, len(self._held)))

    def flush(self) -> str:
        """The end of the answer: what looked like the start of a stop string was not one."""
        return self._release(len(self._held))

    def _release(self, length: int) -> str:
        piece, self._held = self._held[:length], self._held[length:]
        self.text += piece
        return piece

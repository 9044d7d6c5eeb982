"""The detokenizer turns tokens into text, holding back anything that may begin a stop string."""

from collections.abc import Callable, Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

# Takes one answer's tokens in order, and returns the whole characters that each token completes.
Detokenizer = Callable[[int], str]


class IncrementalDetokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._stream = DecodeStream(skip_special_tokens=True)

    def __call__(self, token: int) -> str:
        return self._stream.step(self._tokenizer, token) or ""


class FallbackDetokenizer:
    """A detokenizer for tokenizers that cannot stream. It decodes the whole answer after every token."""

    def __init__(self, decode: Callable[[list[int]], str]) -> None:
        self._decode = decode
        self._tokens: list[int] = []
        self._num_emitted_chars = 0

    def __call__(self, token: int) -> str:
        self._tokens.append(token)
        piece = self._decode(self._tokens).rstrip("\N{REPLACEMENT CHARACTER}")[self._num_emitted_chars :]
        self._num_emitted_chars += len(piece)
        return piece


class StopStringBuffer:
    """Releases text only once it is whole characters and cannot be the start of a stop string."""

    def __init__(self, detokenizer: Detokenizer, stops: Sequence[str]) -> None:
        self.text = ""  # all the text released so far
        self.stopped = False
        self._detokenize = detokenizer
        self._stops = stops
        self._held = ""

    def push(self, token: int) -> str:
        self._held += self._detokenize(token)
        if not self.text:
            self._held = self._held.lstrip()  # the space after "Assistant:" belongs to the chat template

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
        """Release the held text. Call it when the answer ends and no stop string can be completed."""
        return self._release(len(self._held))

    def _release(self, length: int) -> str:
        piece, self._held = self._held[:length], self._held[length:]
        self.text += piece
        return piece

"""Samples the next token from logits, with penalties, temperature, top-k and top-p."""

from collections import Counter

import numpy as np

from pipeline.settings import AnswerSettings


class Sampler:
    """Samples one answer. It has its own random generator, so batching does not affect seeded draws."""

    def __init__(self, settings: AnswerSettings) -> None:
        self._settings = settings
        self._random = np.random.default_rng(settings.seed)
        self._counts = Counter[int]()

    def __call__(self, logits: np.ndarray, forced: int | None = None) -> int:
        """Return the next token. A forced token still uses up a draw, so that later draws are unchanged."""
        if not np.isfinite(logits.max()):
            raise FloatingPointError("the model's logits are not finite")
        logits = self._penalized(logits)
        token = self._draw(logits) if self._settings.temperature > 0 else int(logits.argmax())
        token = token if forced is None else forced
        self._counts[token] += 1
        return token

    def _penalized(self, logits: np.ndarray) -> np.ndarray:
        # The prompt's tokens are not penalized: they include the end-of-turn token and the question's words.
        settings, penalty = self._settings, self._settings.repetition_penalty
        if (penalty, settings.presence_penalty, settings.frequency_penalty) == (1, 0, 0) or not self._counts:
            return logits
        generated = list(self._counts)
        logits = logits.astype(np.float64)
        logits[generated] *= np.where(logits[generated] > 0, 1 / penalty, penalty)
        logits[generated] -= settings.presence_penalty + settings.frequency_penalty * np.array(
            [*self._counts.values()]
        )
        return logits

    def _draw(self, logits: np.ndarray) -> int:
        top_k, top_p = self._settings.top_k, self._settings.top_p
        tokens = np.arange(len(logits))
        if 0 < top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -top_k)[-top_k:])
        weights = np.exp((logits[tokens].astype(np.float64) - logits.max()) / self._settings.temperature)
        if top_p < 1:
            # Drop tokens too unlikely to be in the nucleus: sorting a whole vocabulary takes milliseconds.
            likely = np.flatnonzero(weights >= (1 - top_p) * weights.sum() / len(weights))
            order = likely[np.argsort(-weights[likely])]
            nucleus = order[: np.searchsorted(weights[order].cumsum(), top_p * weights.sum()) + 1]
            tokens, weights = tokens[nucleus], weights[nucleus]
        return int(self._random.choice(tokens, p=weights / weights.sum()))

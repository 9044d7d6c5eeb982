"""Runs transformers' `generate` for one request at a time, with streaming and cancellation."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from pipeline.backends.torch import devices
from pipeline.backends.torch.layers import before_each_layer
from pipeline.engine.answer import Answer
from pipeline.events import Finish, Progress

OUT_OF_MEMORY_ADVICE = "ask with fewer files, or start with fewer --frames or a smaller --context"
# Frametalk's own sampler picks the tokens, so that settings and seeds mean the same on every back end.
# These options override any sampling or penalties in a checkpoint's generation config.
RAW_LOGITS = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


@dataclass(frozen=True, eq=False)
class GenerateJob:
    inputs: Any  # what the processor returned
    pictures: int  # the number of photos and frames in the prompt
    answer: Answer

    def finish(self, reason: Finish) -> None:
        tokens = self.inputs["input_ids"].shape[1]
        self.answer.finish(reason, prompt_tokens=tokens, computed=tokens, frames_encoded=self.pictures)


class _GenerationEnded(Exception):
    """Raised from a layer hook or the logits processor to break out of `generate`."""

    def __init__(self, reason: Finish) -> None:
        self.reason = reason


class GenerateRunner:
    """The compute thread steps this like an engine, but each step generates one whole answer."""

    def __init__(self, model: Any, device: torch.device) -> None:
        self._model = model
        self._device = device
        self._requests: deque[GenerateJob] = deque()  # the first is the one being answered
        before_each_layer(model, self._check_cancellations)

    @property
    def has_work(self) -> bool:
        return bool(self._requests)

    def submit(self, request: GenerateJob) -> None:
        if self._requests:
            request.answer.emit(Progress("Waiting for another answer"))
        self._requests.append(request)

    def step(self) -> None:
        request = self._requests[0]
        request.answer.emit(Progress("Reading"))
        reason: Finish = "end"
        try:
            with devices.reporting_out_of_memory(self._device, OUT_OF_MEMORY_ADVICE):
                self._generate(request)
        except _GenerationEnded as ended:
            reason = ended.reason
        except Exception as error:
            request.answer.error, reason = error, "error"
        self._requests.popleft()
        request.finish(reason)

    def _generate(self, request: GenerateJob) -> None:
        def sample_token(token_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if reason := request.answer.advance(logits[0].float().cpu().numpy()):
                raise _GenerationEnded(reason)
            forced_logits = torch.full_like(logits, -torch.inf)
            forced_logits[0, request.answer.token_ids[-1]] = 0
            return forced_logits

        self._model.generate(
            **request.inputs.to(self._device, devices.precision(self._device)),
            max_new_tokens=request.answer.max_tokens,
            logits_processor=[sample_token],
            use_cache=True,
            **RAW_LOGITS,
        )

    def _check_cancellations(self) -> None:
        running, *waiting = self._requests.copy()
        for request in waiting:
            if request.answer.is_cancelled:
                self._requests.remove(request)
                request.finish("stopped")
        if running.answer.is_cancelled:
            raise _GenerationEnded("stopped")

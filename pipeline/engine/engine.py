"""The engine's step loop, with continuous batching and chunked prefill.

Each step admits waiting requests, decodes one token for every running answer in a single batch, and then
does one bounded piece of prefill work for one request.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from pipeline.engine.contracts import Decoder, DecoderRow
from pipeline.engine.job import Job
from pipeline.engine.kv_offload import KVOffloader, KVStore
from pipeline.engine.prefix_cache import BlockPool
from pipeline.engine.prompt import VisualSpan
from pipeline.engine.scheduler import Scheduler
from pipeline.events import Finish, Progress

# Long work is encoding a batch of units or prefilling a full chunk, and takes as long as dozens of decode
# steps. Without this many decode steps after it, running answers would get only one token per chunk while
# another request's video is prefilled.
DECODE_STEPS_AFTER_LONG_WORK = 16
MAX_RUNNING = 16


class Engine:
    """Runs jobs on one decoder, and has no thread of its own.

    Any thread may call `submit`. Only one thread at a time may call `step`.
    """

    def __init__(
        self, decoder: Decoder, kv_store: KVStore | None = None, *, max_running: int = MAX_RUNNING
    ) -> None:
        self.pool = BlockPool(decoder.num_blocks, decoder.block_size, self._copy_block)
        self._decoder = decoder
        self._kv_store = kv_store
        self._scheduler: Scheduler[Job] = Scheduler(self.pool, max_running)
        self._arrivals: deque[Job] = deque()
        self._decode_steps_owed = 0

    @property
    def has_work(self) -> bool:
        return bool(self._arrivals or self._scheduler.requests)

    def submit(self, job: Job) -> None:
        self._arrivals.append(job)

    def step(self) -> None:
        while self._arrivals:
            with self._isolating_failure(job := self._arrivals.popleft()):
                self._scheduler.add(job)
                if self._kv_store is not None:
                    job.offloader = KVOffloader(
                        self._kv_store, self._decoder, self.pool, job.prompt, job.token_keys
                    )
        for job in list(self._scheduler.requests):
            if job.answer.is_cancelled:
                self._finish(job, "stopped")
        for job in self._scheduler.waiting():
            with self._isolating_failure(job):
                if not self._scheduler.admit(job):
                    break

        decoding = self._scheduler.decoding()
        if decoding:
            self._decode_steps_owed = max(self._decode_steps_owed - 1, 0)
            self._decode(decoding)

        if prefilling := self._scheduler.next_prefill(self._allows_long_work):
            with self._isolating_failure(prefilling):
                self._scheduler.catch_up(prefilling)
                if prefilling.table:
                    self._prefill(prefilling)

    def _decode(self, jobs: Sequence[Job]) -> None:
        try:
            logits = self._decoder.step([self._next_token_row(job) for job in jobs])
        except Exception as error:
            if len(jobs) == 1:
                self._fail(jobs[0], error)
            else:
                # Nothing was recorded, so each job can retry the step alone. Only the faulty ones fail.
                for job in jobs:
                    self._decode([job])
            return
        for job, row_logits in zip(jobs, logits, strict=True):
            with self._isolating_failure(job):
                self._process_output(job, 1, row_logits)

    def _next_token_row(self, job: Job) -> DecoderRow:
        position = job.prompt.answer_position(len(job.answer.token_ids) - 1)
        return self._row(job, self._decoder.embed(job.answer.token_ids[-1:]), position)

    def _prefill(self, job: Job) -> None:
        """Do one piece of a job's chunked prefill.

        That is the first of these that applies: restore offloaded KV blocks, encode a batch of the next
        chunk's missing units, or run the chunk through the decoder.
        """
        if job.offloader and job.table and job.offloader.restore(job.table):
            return
        start, end = job.computed, min(job.computed + self._decoder.chunk_tokens, job.prompt_length)
        parts = list(job.prompt.between(start, end))
        visuals = [segment for segment, _ in parts if isinstance(segment, VisualSpan)]
        job.embeddings = {visual: job.embeddings[visual] for visual in visuals if visual in job.embeddings}

        if missing := list(islice(self._encoder_cache_misses(job, visuals), job.embedder.batch_size)):
            if self._claim_long_work():
                job.answer.emit(_encoding_progress(missing[0]))
                encoded = dict(zip(missing, job.embedder.encode(missing), strict=False))
                job.embeddings |= encoded
                job.encoded |= {(visual.sha256, visual.time): visual.frames for visual in encoded}
            return

        if end < job.prompt_length:  # the last chunk never waits; a follow-up usually has no other
            if not self._claim_long_work():
                return
            if not visuals:
                job.answer.emit(Progress("Reading", start, job.prompt_length))
        embeddings = [
            job.embeddings[segment][part]
            if isinstance(segment, VisualSpan)
            else self._decoder.embed(segment[part])
            for segment, part in parts
        ]
        row = self._row(job, np.concatenate(embeddings), job.prompt.positions[:, start:end])
        logits = self._decoder.step([row])
        job.prefilled += end - start
        self._process_output(job, end - start, logits[0])

    def _encoder_cache_misses(self, job: Job, visuals: Sequence[VisualSpan]) -> Iterator[VisualSpan]:
        """Yield the spans that miss the encoder cache. Cache hits are added to `job.embeddings`."""
        for visual in visuals:
            if visual in job.embeddings:
                continue
            if (cached := job.embedder.cached(visual)) is None:
                yield visual
            else:
                job.embeddings[visual] = cached
                job.answer.emit(_encoding_progress(visual))

    @property
    def _allows_long_work(self) -> bool:
        """Whether long work may run: no decode steps are owed, or no answer is being decoded."""
        return not (self._decode_steps_owed and self._scheduler.decoding())

    def _claim_long_work(self) -> bool:
        if not self._allows_long_work:
            return False
        self._decode_steps_owed = DECODE_STEPS_AFTER_LONG_WORK
        return True

    def _row(self, job: Job, embeddings: np.ndarray, positions: np.ndarray) -> DecoderRow:
        assert job.table
        return DecoderRow(embeddings, positions, job.table.blocks, job.table.length)

    def _process_output(self, job: Job, count: int, logits: np.ndarray) -> None:
        """Record `count` newly computed tokens. Once the prompt is prefilled, sample the next token."""
        assert job.table
        self.pool.record(job.table, job.token_keys[job.computed : job.computed + count])
        if job.offloader:
            job.offloader.save(job.table)
        if job.computed >= job.prompt_length and (
            reason := job.advance(logits) if job.is_question else "end"
        ):
            self._finish(job, reason)

    def _copy_block(self, source: int, target: int) -> None:
        self._decoder.load_blocks([target], self._decoder.save_blocks([source]))

    @contextmanager
    def _isolating_failure(self, job: Job) -> Iterator[None]:
        """Make an exception fail only this job, so that the other jobs go on."""
        try:
            yield
        except Exception as error:
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        job.answer.error = error
        self._finish(job, "error")

    def _finish(self, job: Job, reason: Finish) -> None:
        if job in self._scheduler.requests:
            self._scheduler.remove(job)
        job.finish(reason)


def _encoding_progress(visual: VisualSpan) -> Progress:
    return Progress("Watching", visual.number, visual.count, visual.name)

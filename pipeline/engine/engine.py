"""The step: decode every running answer, then do one bounded piece of other work."""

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

# Encoding a unit or prefilling a full chunk takes as long as dozens of tokens. Without these steps in
# between, running answers would crawl at one token a piece while somebody else's video is watched.
DECODE_STEPS_AFTER_LONG_WORK = 16
MAX_RUNNING = 16


class Engine:
    """Owns no thread. `submit` may be called from any; `step` from one at a time."""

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
            with self._failing_alone(job := self._arrivals.popleft()):
                self._scheduler.add(job)
                if self._kv_store is not None:
                    job.offloader = KVOffloader(
                        self._kv_store, self._decoder, self.pool, job.prompt, job.token_keys
                    )
        for job in list(self._scheduler.requests):
            if job.answer.is_cancelled:
                self._finish(job, "stopped")
        for job in self._scheduler.waiting():
            with self._failing_alone(job):
                if not self._scheduler.admit(job):
                    break

        decoding = self._scheduler.decoding()
        if decoding:
            self._decode_steps_owed = max(self._decode_steps_owed - 1, 0)
            self._decode(decoding)

        if prefilling := self._scheduler.next_prefill(self._has_time):
            with self._failing_alone(prefilling):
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
                # Nothing was recorded, so each can take the same step again and show whose fault it was.
                for job in jobs:
                    self._decode([job])
            return
        for job, row_logits in zip(jobs, logits, strict=True):
            with self._failing_alone(job):
                self._computed(job, 1, row_logits)

    def _next_token_row(self, job: Job) -> DecoderRow:
        position = job.prompt.answer_position(len(job.answer.token_ids) - 1)
        return self._row(job, self._decoder.embed(job.answer.token_ids[-1:]), position)

    def _prefill(self, job: Job) -> None:
        """Take blocks from the shelf, or encode the next chunk's first missing units, or run the chunk."""
        if job.offloader and job.table and job.offloader.restore(job.table):
            return
        start, end = job.computed, min(job.computed + self._decoder.chunk_tokens, job.prompt_length)
        parts = list(job.prompt.between(start, end))
        visuals = [segment for segment, _ in parts if isinstance(segment, VisualSpan)]
        job.embeddings = {visual: job.embeddings[visual] for visual in visuals if visual in job.embeddings}

        if missing := list(islice(self._uncached(job, visuals), job.embedder.batch_size)):
            if self._claim_long_work():
                job.answer.emit(_watching(missing[0]))
                encoded = dict(zip(missing, job.embedder.encode(missing), strict=False))
                job.embeddings |= encoded
                job.encoded |= {(visual.sha256, visual.time): visual.frames for visual in encoded}
            return

        if end < job.prompt_length:  # the last chunk, which is all of a follow-up, never waits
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
        self._computed(job, end - start, logits[0])

    def _uncached(self, job: Job, visuals: Sequence[VisualSpan]) -> Iterator[VisualSpan]:
        """On its way, it gives the job those that the cache has."""
        for visual in visuals:
            if visual in job.embeddings:
                continue
            if (cached := job.embedder.cached(visual)) is None:
                yield visual
            else:
                job.embeddings[visual] = cached
                job.answer.emit(_watching(visual))

    @property
    def _has_time(self) -> bool:
        return not (self._decode_steps_owed and self._scheduler.decoding())

    def _claim_long_work(self) -> bool:
        if not self._has_time:
            return False
        self._decode_steps_owed = DECODE_STEPS_AFTER_LONG_WORK
        return True

    def _row(self, job: Job, embeddings: np.ndarray, positions: np.ndarray) -> DecoderRow:
        assert job.table
        return DecoderRow(embeddings, positions, job.table.blocks, job.table.length)

    def _computed(self, job: Job, count: int, logits: np.ndarray) -> None:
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
    def _failing_alone(self, job: Job) -> Iterator[None]:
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


def _watching(visual: VisualSpan) -> Progress:
    return Progress("Watching", visual.number, visual.count, visual.name)

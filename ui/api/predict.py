"""`/predict`, as the batch clients of research servers call it."""

import threading
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, HTTPException, Request

from pipeline import AnswerSettings, Done, FrametalkError
from pipeline.completion import ClientMessage
from ui.api.completions import STOPPED
from ui.api.schema import Prediction, PredictRequest
from ui.api.service import ApiService
from ui.server.auth import owner_of

BATCH = 8  # half of what the engine runs at once, so that others get in


def predict_routes(service: ApiService) -> APIRouter:
    router = APIRouter()

    @router.post("/predict")
    async def predict(request: Request, body: PredictRequest) -> Prediction:
        """Answer each input by itself, in one batch. If any cannot be read, none is answered."""
        _, owner, started = service.model_name, owner_of(request), time.perf_counter()
        settings = AnswerSettings(temperature=body.temperature, max_tokens=body.max_new_tokens)

        def work(stop: threading.Event) -> Generator[Done, None, None]:
            def answer(message: ClientMessage) -> Done:
                if stop.is_set():
                    return Done("", "stopped")
                *_, done = service.completions.complete(owner, [message], settings, stop)
                assert isinstance(done, Done)
                return done

            with service.resolving_media(owner) as resolver, ThreadPoolExecutor(BATCH) as threads:
                questions = []
                for number, given in enumerate(body.inputs):
                    try:
                        uploads = [] if given.video_path is None else [resolver.from_path(given.video_path)]
                    except FrametalkError as error:
                        raise FrametalkError(f"inputs[{number}]: {error}") from error
                    questions.append(ClientMessage("user", given.text_prompt, uploads))
                try:
                    yield from threads.map(answer, questions)
                finally:
                    stop.set()  # after a failure, for those under way

        with service.running(request, work) as answers:
            dones = [done async for done in answers]
        if any(done.finish == "stopped" for done in dones):
            raise HTTPException(503, STOPPED)
        texts, tokens = [done.answer for done in dones], sum(done.tokens for done in dones)
        return Prediction(predicted_texts=texts, proctime=time.perf_counter() - started, ntokens=tokens)

    return router

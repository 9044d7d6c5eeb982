"""`Chat` answers questions and saves them. The page, the command line and Python programs all call it."""

import secrets
import threading
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline.conversation import ModelIdentity, Upload
from pipeline.errors import FrametalkError, NotFoundError
from pipeline.events import Event, ProgressCallback, Turn
from pipeline.history import History
from pipeline.media.region import MarkedFile
from pipeline.models.fingerprint import describe_settings
from pipeline.owner import LOCAL_OWNER, Owner
from pipeline.planning.planner import Conversation
from pipeline.services import Services
from pipeline.settings import AnswerSettings, Settings
from pipeline.turn import TurnRequest, TurnRunner, check_file_count, clean_question


class Chat:
    """A model with its caches and saved chats. Safe to share between threads.

    >>> chat = Chat()
    >>> chat_id = chat.new_id()
    >>> for event in chat.ask("What happens?", ["clip.mp4"], chat_id=chat_id):
    ...     if isinstance(event, Text):
    ...         print(event.text, end="")
    """

    def __init__(self, settings: Settings | None = None, *, services: Services | None = None) -> None:
        """`services` is private. Frametalk's commands pass it to share their stores, tasks and models."""
        self.settings = settings or Settings()
        self._services = services or Services(self.settings)
        self._catalog = self._services.evidence(self.settings)
        self._model = self._services.models.pin(self.settings)
        self._described_settings = describe_settings(self.settings)
        self._answering: dict[tuple[Owner, str], object] = {}  # by owner and chat id

    @property
    def model(self) -> ModelIdentity | None:
        """The loaded model, or None until it is loaded."""
        return answerer.identity if (answerer := self._model.answerer) else None

    def load(self, on_progress: ProgressCallback = lambda progress: None) -> None:
        """Load the model now, instead of at the first question. A first start may also convert it."""
        self._model.load(on_progress)

    @staticmethod
    def new_id() -> str:
        """An id for a new chat, which is saved with its first question."""
        return secrets.token_hex(8)

    def history(self, owner: str | Owner = LOCAL_OWNER) -> History:
        return History(self._services, Owner.of(owner))

    def close(self) -> None:
        """Stop the background work on videos. What it has done is cached, and it resumes at the next need."""
        self._services.close()

    def is_answering(self, chat_id: str, *, owner: str | Owner = LOCAL_OWNER) -> bool:
        return (Owner.of(owner), chat_id) in self._answering

    def watch(
        self,
        uploads: Sequence[Upload],
        *,
        chat_id: str,
        settings: AnswerSettings | None = None,
        owner: str | Owner = LOCAL_OWNER,
        stop: threading.Event | None = None,
        on_progress: ProgressCallback = lambda progress: None,
    ) -> Generator[Event, None, None]:
        """Encode and prefill attached files ahead of their question, so that `ask` finds them cached."""
        runner = self.runner()
        request = self._request("", uploads, self.history(owner).turns(chat_id), settings, owner)
        yield from runner.prefill(request, stop or threading.Event(), on_progress)

    def ask(
        self,
        question: str,
        files: Sequence[str | Path | Upload | MarkedFile] = (),
        *,
        chat_id: str,
        settings: AnswerSettings | None = None,
        replacing: int | None = None,
        owner: str | Owner = LOCAL_OWNER,
        stop: threading.Event | None = None,
        wait_for: Collection[str] = (),
        on_progress: ProgressCallback = lambda progress: None,
    ) -> Generator[Event, None, None]:
        """Add a turn to a chat and stream its answer, which ends with `Done`.

        `replacing` is the id of a turn that this one takes the place of, together with all later ones.
        Setting `stop`, or closing the generator, ends the answer and saves what there is of it.
        A `FrametalkError` before `Showing` means that the chat is unchanged.
        `wait_for` may hold "speech" and "index". `on_progress` hears of the work that comes before `Showing`.
        """
        runner = self.runner()
        started, stop = time.perf_counter(), stop or threading.Event()
        question, owner = clean_question(question, files), Owner.of(owner)
        history, chats = self.history(owner), self._services.chats
        with self._one_at_a_time(owner, chat_id):
            earlier, replaced = _split(history.turns(chat_id), replacing)
            maybe_unused = [upload for turn in replaced for upload in turn.uploads]
            try:
                uploads = []
                for file in files:
                    if not isinstance(file, Upload):
                        maybe_unused.append(file := history.attach(file))
                    uploads.append(file)
                request = self._request(question, uploads, earlier, settings, owner, wait_for)
                turn = runner.plan(request, stop, on_progress)
                turn_id = chats.add_turn(
                    owner,
                    chat_id,
                    question,
                    turn.plan.media,
                    turn.plan.evidence,
                    runner.answerer.identity,
                    turn.recorded_settings,
                    replacing,
                )
            finally:
                history.detach(maybe_unused)

            try:
                yield turn.plan.showing(turn_id)
                yield from turn.stream(started)
            finally:
                chats.add_answer(turn_id, turn.done)
        yield turn.done

    def runner(self) -> TurnRunner:
        """Load the model if needed. This is private: the API uses it for turns that are not saved."""
        return TurnRunner(self._model.load(), self._catalog, self._described_settings)

    def _request(
        self,
        question: str,
        uploads: Sequence[Upload],
        earlier: Sequence[Turn],
        settings: AnswerSettings | None,
        owner: str | Owner,
        wait_for: Collection[str] = (),
    ) -> TurnRequest:
        check_file_count(uploads)
        settings = settings or AnswerSettings()
        return TurnRequest(
            question,
            [self.history(owner).upload(upload.id) for upload in uploads],  # refuses another owner's upload
            Conversation.of(earlier, settings.system),
            settings,
            self.settings.detail,
            wait_for=wait_for,
            runs_commands=True,
        )

    @contextmanager
    def _one_at_a_time(self, owner: Owner, chat_id: str) -> Iterator[None]:
        # Refused, not made to wait: the caller may itself be holding the other answer's generator.
        claim = object()
        if self._answering.setdefault((owner, chat_id), claim) is not claim:
            raise FrametalkError("This chat is still answering another question.")
        try:
            yield
        finally:
            del self._answering[owner, chat_id]


def _split(turns: list[Turn], replacing: int | None) -> tuple[list[Turn], list[Turn]]:
    if replacing is None:
        return turns, []
    for index, turn in enumerate(turns):
        if turn.id == replacing:
            return turns[:index], turns[index:]
    raise NotFoundError("That message is no longer in the chat.")

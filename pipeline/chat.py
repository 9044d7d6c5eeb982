"""The one object that every way in calls."""

import secrets
import threading
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.conversation import ModelIdentity, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, Progress, Report, Text
from pipeline.evidence.catalog import Videos
from pipeline.history import History
from pipeline.media.region import MarkedFile
from pipeline.planning import timeline
from pipeline.planning.planner import Earlier, Planner
from pipeline.planning.retrieval import Awaited
from pipeline.services import Home
from pipeline.settings import MAX_TEXT_CHARACTERS, AnswerSettings, Settings
from pipeline.store.chats import Turn
from pipeline.store.uploads import NotFoundError
from pipeline.strings import well_formed

if TYPE_CHECKING:
    from pipeline.answerers.engine import Answerer

LOCAL_OWNER = "local"
MAX_FILES = 32  # in one message


class Chat:
    """A model with its caches and saved chats. Safe to share between threads.

    >>> chat = Chat()
    >>> chat_id = chat.new_id()
    >>> for event in chat.ask("What happens?", ["clip.mp4"], chat_id=chat_id):
    ...     if isinstance(event, Text):
    ...         print(event.text, end="")
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.home = home = Home(self.settings)
        self._chats, self._uploads, self._pictures = home.chats, home.uploads, home.pictures
        self.videos = Videos(self.settings, home.pictures, home.media_cache)
        self._answerer: Answerer | None = None
        self._loading = threading.Lock()
        self._answering: dict[tuple[str, str], object] = {}  # by owner and chat id

    @property
    def model(self) -> ModelIdentity | None:
        """None until the model is loaded."""
        return self._answerer.identity if self._answerer else None

    def load(self, on_progress: Report = lambda progress: None) -> None:
        """Load the model now, instead of at the first question. A first start may also convert it."""
        with self._loading:
            if self._answerer is None:
                on_progress(Progress("Starting"))
                self._answerer = self.home.load(self.settings, on_progress)

    @staticmethod
    def new_id() -> str:
        """An id for a new chat, which is saved with its first question."""
        return secrets.token_hex(8)

    def history(self, owner: str = LOCAL_OWNER) -> History:
        return History(owner, self._chats, self._uploads, self._pictures, self.settings.fps)

    def close(self) -> None:
        """Stop the background work on videos. What it has done is cached, and it resumes at the next need."""
        self.videos.tasks.close()

    def is_answering(self, chat_id: str, *, owner: str = LOCAL_OWNER) -> bool:
        return (owner, chat_id) in self._answering

    def watch(
        self,
        uploads: Sequence[Upload],
        *,
        chat_id: str,
        settings: AnswerSettings | None = None,
        owner: str = LOCAL_OWNER,
        stop: threading.Event | None = None,
        on_progress: Report = lambda progress: None,
    ) -> Generator[Event, None, None]:
        """Encode and prefill attached files ahead of their question, so that `ask` finds them cached."""
        answerer = self.answerer()
        stop, system = stop or threading.Event(), (settings or AnswerSettings()).system
        earlier = Earlier.of(self._chats.turns(owner, chat_id), system)
        planner = Planner(self.videos, answerer.budget, earlier, self._own(uploads, owner), stop, on_progress)
        plan = planner.without_question()
        yield plan.showing()
        yield from map(Notice, plan.notices)
        planner.start_background_work()
        if plan.messages[-1].media:
            with closing(answerer.prefill(plan.messages, stop)) as events:
                yield from (event for event in events if not isinstance(event, Done))

    def ask(
        self,
        question: str,
        files: Sequence[str | Path | Upload | MarkedFile] = (),
        *,
        chat_id: str,
        settings: AnswerSettings | None = None,
        replacing: int | None = None,
        owner: str = LOCAL_OWNER,
        stop: threading.Event | None = None,
        wait_for: Collection[Awaited] = (),
        on_progress: Report = lambda progress: None,
    ) -> Generator[Event, None, None]:
        """Add a turn to a chat and stream its answer, which ends with `Done`.

        `replacing` is the id of a turn that this one takes the place of, together with all later ones.
        Setting `stop`, or closing the generator, ends the answer and saves what there is of it.
        A `FrametalkError` before `Showing` means that the chat is unchanged.
        `wait_for` may hold "speech" and "index". `on_progress` hears of the work that comes before `Showing`.
        """
        answerer = self.answerer()
        started, stop = time.perf_counter(), stop or threading.Event()
        question, settings = checked(question, files), (settings or AnswerSettings()).with_seed()
        history = self.history(owner)
        with self._one_at_a_time(owner, chat_id):
            earlier, replaced = _split(history.turns(chat_id), replacing)
            candidates = [upload for turn in replaced for upload in turn.uploads]  # for removal, if unused
            try:
                uploads = []
                for file in files:
                    if not isinstance(file, Upload):
                        candidates.append(file := history.attach(file))
                    uploads.append(file)
                own = self._own(uploads, owner)
                planner = Planner(
                    self.videos, answerer.budget, Earlier.of(earlier, settings.system), own, stop, on_progress
                )
                plan = planner.with_question(question, wait_for)
                record = {
                    **settings.model_dump(),
                    "detail": self.settings.detail,
                    "context": answerer.budget.context,
                    **self.settings.model_dump(include={"chat_template"}, exclude_none=True),
                }
                turn_id = self._chats.add_turn(
                    owner, chat_id, question, plan.media, plan.evidence, answerer.identity, record, replacing
                )
            finally:
                history.detach(candidates)

            opening: list[Event] = [plan.showing(turn_id), *map(Notice, plan.notices)]
            if plan.sections:
                events = timeline.describe(answerer, plan.sections, settings, stop, started)
            else:
                events = answerer.answer(plan.messages, settings, stop, started)
            with closing(events):
                done = yield from self._saving(turn_id, chain(opening, events))
        yield done

    def _saving(self, turn_id: int, events: Iterator[Event]) -> Generator[Event, None, Done]:
        """Pass the events on, all but `Done`, and save the answer however it ends."""
        done = Done(answer="", finish="stopped")
        notices: list[str] = []
        try:
            for event in events:
                match event:
                    case Done():
                        done = event
                        continue
                    case Text():
                        done = replace(done, answer=done.answer + event.text)
                    case Notice():
                        notices.append(event.text)
                yield event
        except FrametalkError as error:
            notices.append(str(error))
            raise
        finally:
            done = replace(done, notices=tuple(notices))
            self._chats.add_answer(turn_id, done)
        return done

    def answerer(self) -> "Answerer":
        self.load()
        assert self._answerer
        return self._answerer

    def _own(self, uploads: Sequence[Upload], owner: str) -> list[Upload]:
        check_count(uploads)
        return [self._uploads.get(owner, upload.id) for upload in uploads]

    @contextmanager
    def _one_at_a_time(self, owner: str, chat_id: str) -> Iterator[None]:
        # Refused, not made to wait: the caller may itself be holding the other answer's generator.
        claim = object()
        if self._answering.setdefault((owner, chat_id), claim) is not claim:
            raise FrametalkError("This chat is still answering another question.")
        try:
            yield
        finally:
            del self._answering[owner, chat_id]


def checked(question: str, files: Sequence[object]) -> str:
    if len(question) > MAX_TEXT_CHARACTERS:
        raise FrametalkError(f"This message is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    if not question.strip() and not files:
        raise FrametalkError("The question is empty.")
    check_count(files)
    return well_formed(question).replace("\r\n", "\n").strip()


def check_count(files: Sequence[object]) -> None:
    if len(files) > MAX_FILES:
        raise FrametalkError(f"A message can have at most {MAX_FILES} files, and this one has {len(files)}.")


def _split(turns: list[Turn], replacing: int | None) -> tuple[list[Turn], list[Turn]]:
    if replacing is None:
        return turns, []
    for index, turn in enumerate(turns):
        if turn.id == replacing:
            return turns[:index], turns[index:]
    raise NotFoundError("That message is no longer in the chat.")

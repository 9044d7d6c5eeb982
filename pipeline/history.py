"""Reads and edits one owner's saved chats and attached files."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Literal

from pipeline import media
from pipeline.conversation import Upload
from pipeline.errors import FrametalkError, NotFoundError
from pipeline.events import Turn
from pipeline.media.region import Mark, MarkedFile, cut
from pipeline.owner import Owner
from pipeline.services import Services
from pipeline.store import export
from pipeline.store.chats import ChatSummary
from pipeline.strings import one_line, well_formed


class History:
    """One owner's saved chats and attached files, as returned by `Chat.history`.

    Anything that belongs to another owner is treated as if it did not exist. No method loads the model.
    """

    def __init__(self, services: Services, owner: Owner) -> None:
        self._owner = owner
        self._chats = services.chats
        self._uploads = services.uploads
        self._pictures = services.pictures
        self._fps = services.settings.fps

    def chats(self) -> list[ChatSummary]:
        """Return a summary of each chat, the most recently used first."""
        return self._chats.summaries(self._owner)

    def turns(self, chat_id: str) -> list[Turn]:
        """Return the chat's turns, the oldest first. An unknown chat has none."""
        return self._chats.turns(self._owner, chat_id)

    def rename(self, chat_id: str, title: str) -> None:
        if not title.strip():
            raise FrametalkError("A chat's name cannot be empty.")
        self._chats.rename(self._owner, chat_id, well_formed(title))

    def undo(self, chat_id: str) -> Turn | None:
        """Remove the chat's last turn and return it, or return None if there is none.

        The turn's files stay attached, so that they can be sent again or detached.
        """
        turns = self.turns(chat_id)
        if not turns:
            return None
        self._uploads.renew(turns[-1].uploads)
        self._chats.remove_turns(self._owner, chat_id, turns[-1].id)
        return turns[-1]

    def delete(self, chat_id: str) -> None:
        """Delete the chat, together with the files and cache entries that nothing else uses."""
        uploads = [upload for turn in self.turns(chat_id) for upload in turn.uploads]
        self._chats.delete(self._owner, chat_id)
        self._uploads.delete_kv_blocks(uploads)
        self.detach(uploads)

    def export(self, chat_id: str, form: Literal["md", "json"]) -> str:
        """Return the chat as a Markdown or JSON document."""
        chat, turns = self._chats.summary(self._owner, chat_id), self.turns(chat_id)
        if not (chat and turns):
            raise NotFoundError("There is no such chat.")
        return {"md": export.to_markdown, "json": export.to_json}[form](chat, turns)

    def attach(self, path: str | Path | MarkedFile) -> Upload:
        """Copy a file, or a folder of frames, into the store and return it as an upload.

        Chats use the copy, so the original may be changed or deleted afterwards. For a `MarkedFile`, only the
        marked frame or region is kept.
        """
        if isinstance(path, MarkedFile):
            original = self.attach(path.path)
            try:
                return self.cut(original.id, path.mark)
            finally:
                self.detach([original])
        name = one_line(Path(path).name or str(path))
        return self.receive(name, media.read_chunks(Path(path), name, self._fps))

    def cut(self, upload_id: str, mark: Mark) -> Upload:
        """Attach a frame or a region of an upload as a new image."""
        original = self.upload(upload_id)
        with closing(self._pictures.open(original)) as source:
            png, origin = cut(source, original, mark)
        return self._uploads.add(self._owner, original.name, [png], origin)

    def receive(self, name: str, chunks: Iterable[bytes]) -> Upload:
        """Attach a file that arrives as a stream of bytes instead of a path."""
        return self._uploads.add(self._owner, one_line(name)[:255], chunks)

    def detach(self, uploads: Iterable[Upload]) -> None:
        """Delete these uploads, except for any that a saved turn uses."""
        self._uploads.discard(self._owner, uploads)

    def upload(self, upload_id: str) -> Upload:
        """Return the upload with this id. Raise a `FrametalkError` if the owner has no such upload."""
        return self._uploads.get(self._owner, upload_id)

    def file(self, upload_id: str) -> Path:
        """Return the path of the upload's stored copy."""
        return self._uploads.path(self.upload(upload_id).sha256)

    def picture(self, upload_id: str, time: float, edge: int) -> bytes:
        """Return an image, or a video's frame at `time` seconds, as a JPEG.

        It is the frame that a player shows at that time. Its longer side is at most `edge` pixels.
        """
        return self._pictures.jpeg(self.upload(upload_id), time, edge)

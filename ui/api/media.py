"""Converts the content parts of an API message into text and stored uploads."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

from pipeline import FrametalkError, media
from pipeline.completion import ClientMessage
from pipeline.conversation import Upload
from pipeline.media.allowed import MediaAllowlist
from pipeline.media.download import is_url, name_of
from pipeline.media.source import UnreadableError
from pipeline.settings import DEFAULT_FPS
from pipeline.store.inline import StoreMedia
from pipeline.turn import MAX_FILES
from ui.api import schema

FILE_ID = re.compile(r"file-[0-9a-f]{32}")


@dataclass(frozen=True)
class MediaResolver:
    """Resolves one request's media (file ids, paths, URLs and base64 data) to uploads."""

    allowed: MediaAllowlist
    store: StoreMedia
    stored: Callable[[str], Upload]  # looks up an upload by its file id

    def resolve(self, message: schema.ChatMessage, number: int) -> ClientMessage:
        role = "system" if message.role == "developer" else message.role
        if isinstance(message.content, str):
            return ClientMessage(role, message.content)
        texts = [part.text for part in message.content if isinstance(part, schema.TextPart)]
        files = {i: part for i, part in enumerate(message.content) if not isinstance(part, schema.TextPart)}
        if len(files) > (MAX_FILES if role == "user" else 0):
            raise FrametalkError(
                f"messages[{number}]: only a user's message has files, and at most {MAX_FILES}."
            )
        uploads = [
            self._upload(part, f"messages[{number}].content[{index}]") for index, part in files.items()
        ]
        return ClientMessage(role, "\n".join(texts), uploads)

    def from_path(self, name: str) -> Upload:
        path = self.allowed.path(name)
        return self.store(path.name, partial(media.read_chunks, path, path.name, DEFAULT_FPS))

    def _upload(self, part: schema.Part, field_path: str) -> Upload:
        if isinstance(part, schema.FilePart) and part.file.file_id:
            return self.stored(part.file.file_id)
        source = _source(part).strip()
        if FILE_ID.fullmatch(source):
            return self.stored(source)
        if source[:7].lower() == "file://":
            return self.from_path(unquote(source[7:]))
        if is_url(source[:8]):
            chunks = list(self.allowed.fetch(source))
            return self.store(name_of(source)[:255], lambda: chunks)
        try:
            encoded = re.sub(r"^data:[^,]{0,200};base64,", "", source, count=1, flags=re.IGNORECASE)
            data = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError as error:
            raise UnreadableError(
                field_path, "it is not base64, a data URL, an http(s) URL or a file's id"
            ) from error
        return self.store(field_path, lambda: [data])


def _source(part: schema.Part) -> str:
    match part:
        case schema.ImagePart(image_url=url) | schema.VideoPart(video_url=url):
            return url if isinstance(url, str) else url.url
        case schema.InputVideoPart(input_video=video):
            return video.data or video.url
        case schema.FilePart(file=file):
            return file.file_data
    return part.text

"""Implements the OpenAI-compatible /v1/files routes. An uploaded file is kept until it is deleted."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, UploadFile

from pipeline.conversation import Upload
from pipeline.errors import NotFoundError
from pipeline.history import History
from pipeline.owner import Owner
from pipeline.services import Services
from ui.server.auth import owner_of

Json = dict[str, Any]


def stored_file(services: Services, owner: Owner, file_id: str) -> Upload:
    try:
        return History(services, owner.api_files).upload(file_id.removeprefix("file-"))
    except (NotFoundError, UnicodeError):
        raise NotFoundError(f"There is no file with the id {file_id!r:.60}.") from None


def file_routes(services: Services) -> APIRouter:
    router, uploads = APIRouter(prefix="/v1/files"), services.uploads

    def file_objects(request: Request, sha256: str | None = None) -> dict[str, Json]:
        return {
            upload.id: {"id": f"file-{upload.id}", "object": "file", "filename": upload.name}
            | {"bytes": uploads.size(upload.sha256), "created_at": int(created)}
            | {"purpose": "user_data", "status": "processed"}
            for upload, created in uploads.dated(owner_of(request).api_files, sha256).items()
        }

    @router.post("")
    def upload_file(
        request: Request, file: UploadFile, purpose: Annotated[str, Form()] = "user_data"
    ) -> Json:
        """Store a video, a photo or a subtitle file. The purpose field is ignored."""
        chunks = iter(lambda: file.file.read(2**20), b"")
        upload = History(services, owner_of(request).api_files).receive(file.filename or "the file", chunks)
        return file_objects(request, upload.sha256)[upload.id]

    @router.get("")
    def list_files(request: Request) -> Json:
        """List the files that were uploaded with this API key, newest first."""
        return {"object": "list", "data": list(file_objects(request).values()), "has_more": False}

    @router.get("/{file_id}")
    def describe_file(request: Request, file_id: str) -> Json:
        """Return a file's name, size and upload time."""
        upload = stored_file(services, owner_of(request), file_id)
        return file_objects(request, upload.sha256)[upload.id]

    @router.delete("/{file_id}")
    def delete_file(request: Request, file_id: str) -> Json:
        """Delete a file. Its cached data is deleted too, unless another upload has the same content."""
        History(services, owner_of(request).api_files).detach(
            [stored_file(services, owner_of(request), file_id)]
        )
        return {"id": file_id, "object": "file", "deleted": True}

    return router

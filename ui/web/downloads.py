"""Builds the response for a document that the browser saves as a file."""

import re
from urllib.parse import quote

from fastapi import Response

MEDIA_TYPES = {"md": "text/markdown", "json": "application/json", "vtt": "text/vtt"}


def download(document: str, title: str, suffix: str) -> Response:
    name = quote(re.sub(r"\W+", "-", title).strip("-")[:60] or "frametalk")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}.{suffix}",
        "Cache-Control": "no-store",
    }
    return Response(document, media_type=MEDIA_TYPES.get(suffix, "text/plain"), headers=headers)

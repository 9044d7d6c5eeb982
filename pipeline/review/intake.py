"""Imports a suite's cases into a review, and copies their files into the upload store."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import media
from pipeline.conversation import Upload
from pipeline.events import Progress, ProgressCallback
from pipeline.media.source import UnreadableError
from pipeline.review.records import Case
from pipeline.review.review import Review
from pipeline.review.suites import find_file
from pipeline.store.uploads import UploadStore
from pipeline.strings import one_line

# Takes a file name, and returns the review's upload of that file or an error message.
Attach = Callable[[str], Upload | str]


def import_cases(
    review: Review, cases: Sequence[Case], attach: Attach, on_progress: ProgressCallback
) -> None:
    """Replace the review's cases.

    A case keeps its answers as long as its files' names and bytes, its question and its options are
    unchanged.
    """
    names = list(dict.fromkeys(name for case in cases for name in case.files))
    attached = {}
    for number, name in enumerate(names, 1):
        on_progress(Progress("Reading the files", number, len(names), name))
        attached[name] = attach(name)

    cases_by_key, occurrences = {}, Counter[str]()
    for case in cases:
        files = [attached[name] for name in case.files]
        uploads = [file for file in files if isinstance(file, Upload)]
        error = next((file for file in files if isinstance(file, str)), "")
        identity = json.dumps(
            [case.files, [upload.sha256 for upload in uploads], case.question, case.options]
        )
        occurrences[key := hashlib.sha256(identity.encode()).hexdigest()] += 1
        cases_by_key[f"{key} {occurrences[key]}"] = replace(case, error=error), uploads
    review.set_cases(cases_by_key)


def from_disk(uploads: UploadStore, review: Review, folder: Path, fps: float) -> Attach:
    """Return an `Attach` that reads files from `folder`, and reuses the review's existing copies."""
    existing = {(upload.name, upload.sha256): upload for upload in uploads.owned(review.file_owner)}

    def attach(name: str) -> Upload | str:
        path, name = find_file(folder, name) or folder / name, one_line(name)
        try:
            digest = hashlib.sha256()
            for chunk in media.read_chunks(path, name, fps) if existing else ():
                digest.update(chunk)
            copied = existing.get((name, digest.hexdigest()))
            return copied or uploads.add(review.file_owner, name, media.read_chunks(path, name, fps))
        except UnreadableError as error:
            return str(error)

    return attach

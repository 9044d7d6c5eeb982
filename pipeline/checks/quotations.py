"""Finds quotations in a model's answer that are in neither the speech nor the on-screen text."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from pipeline.checks.finder import Finder
from pipeline.checks.phrases import split_words
from pipeline.checks.wording import quoted
from pipeline.conversation import Upload
from pipeline.errors import StoppedError

QUOTATION = re.compile(r'["“「«]([^"“”「」«»\n]{4,500})["”」»]')
MIN_SHARE = 0.8  # of a quotation's characters must match in one place, which allows for a misheard word
SLACK = 10  # characters


def unfound_quotations(answer: str, question: str, files: Sequence[Upload], finder: Finder) -> list[str]:
    """Return a notice for each quotation that the videos do not bear out. For photos there are none."""
    sought = [quotation for quotation in _quotations(answer) if not _is_found(quotation, question)]
    if not any(file.info.duration for file in files):
        return []
    for source in (source for source in finder.catalog.sources.values() if source.text_kind):
        for file in (file for file in files if sought and source.covers(file)):
            try:
                track = finder.track(file, source.name)
            except StoppedError:
                return []
            is_complete = track.task.is_complete
            text = " ".join(passage.text for passage in track.passages)
            sought = [quotation for quotation in sought if not _is_found(quotation, text)]
            if sought and not is_complete:
                return [f"{quoted(q)} could not be checked against all of {file.name}." for q in sought]
    return [f"{quoted(q)} was not found in the speech or in the on-screen text." for q in sought]


def _quotations(answer: str) -> list[str]:
    """Return the quoted passages. One or two words in quotation marks are usually a name, not a quotation."""
    found = dict.fromkeys(text.strip() for text in QUOTATION.findall(answer))
    return [text for text in found if len(split_words(text)) >= 3 or (not text.isascii() and len(text) >= 8)]


def _is_found(quotation: str, text: str) -> bool:
    sought, text = (" ".join(split_words(each)) for each in (quotation, text))
    anchor = SequenceMatcher(None, sought, text, autojunk=False).find_longest_match()
    start = max(anchor.b - anchor.a - SLACK, 0)
    nearby = SequenceMatcher(None, sought, text[start : start + len(sought) + 2 * SLACK], autojunk=False)
    return sum(block.size for block in nearby.get_matching_blocks() if block.size >= 3) >= MIN_SHARE * len(
        sought
    )

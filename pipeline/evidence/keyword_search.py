"""Extracts a question's keywords, and finds the passages that contain them."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing

from pipeline.conversation import Passage

MAX_KEYWORDS = 48
# These include question words and words for the video itself. Only English stop words are removed.
STOP_WORDS = """
a about after again all also an and any anybody anyone anything appear appeared appears are around as at be
been before behind being brief briefly but by can clip color colour could describe detail did do does during
ever explain find first footage for frame from go going had happen happened happening happens has have he
hear her here him his how i if in into is it its last look many me mention mentioned mentions moment more
much my of on or our please point recording s said say says scene screen see seen she show showed shown
shows so somebody someone speaker summarise summarize summary talk talked talks tell than that the their
them then there these they this those time to up us video visible was we were what when where which who why
will with would you your
"""
UNSPACED = r"[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]"  # scripts that put no spaces between words


def keywords(question: str) -> list[str]:
    stop_words = set(STOP_WORDS.split())
    words = re.findall(r"[^\s!-/:-@\[-`{-~¿¡“”‘’«»。、，？！]+", question.casefold())  # noqa: RUF001
    return [word for word in words if word not in stop_words][:MAX_KEYWORDS]


def matching(passages: Sequence[Passage], words: Sequence[str]) -> list[int]:
    """Return the indices of the passages that contain any of the words, best first by SQLite's BM25."""
    terms = " OR ".join(f'"{term}"' for word in words for term in _spaced(word).split())
    if not terms or not passages:
        return []
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(
            "CREATE VIRTUAL TABLE said USING fts5(text, tokenize='porter unicode61 remove_diacritics 2')"
        )
        db.executemany(
            "INSERT INTO said (rowid, text) VALUES (?, ?)", enumerate(_spaced(p.text) for p in passages)
        )
        return [
            row for (row,) in db.execute("SELECT rowid FROM said WHERE said MATCH ? ORDER BY rank", (terms,))
        ]


def _spaced(text: str) -> str:
    return re.sub(UNSPACED, r" \g<0> ", text.replace("\0", " "))

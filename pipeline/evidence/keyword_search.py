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
ORDINALS = {"first", "last"}  # stop words in a question, but "law" is no sure match for "first law"
UNSPACED = r"[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]"  # scripts that put no spaces between words


def keywords(question: str) -> list[str]:
    stop_words = set(STOP_WORDS.split())
    return [word for word in _words(question) if word not in stop_words][:MAX_KEYWORDS]


def matching(passages: Sequence[Passage], query: str) -> list[tuple[int, bool]]:
    """Return (index, whether it has every keyword) for each passage that matches, best first.

    The exact phrase ranks first, then passages with all the words, all the keywords, and any. In each group
    the order is SQLite's BM25. The last word may be unfinished, so it also matches as a prefix.
    """
    words = _words(query)[:MAX_KEYWORDS]
    terms = [f'"{_spaced(word)}"' for word in keywords(query) or words]
    if not terms or not passages:
        return []
    with_prefix = [*terms[:-1], f"{terms[-1]}*"]
    characters = [f'"{term}"' for word in keywords(query) for term in _spaced(word).split()]
    # The stemmer would turn a prefix into another word, so prefixes are matched in a table without it.
    searches = [
        ("stems", f'"{_spaced(" ".join(words))}"', True),
        ("stems", " AND ".join(f'"{_spaced(word)}"' for word in words), True),
        ("stems", " AND ".join(terms), not ORDINALS.intersection(words)),
        ("words", " AND ".join(with_prefix), False),
        ("stems", " OR ".join(characters or terms), False),
    ]
    found: dict[int, bool] = {}
    with closing(sqlite3.connect(":memory:")) as db:
        for table, stemmer in (("stems", "porter "), ("words", "")):
            db.execute(
                f"CREATE VIRTUAL TABLE {table} "
                f"USING fts5(text, tokenize='{stemmer}unicode61 remove_diacritics 2')"
            )
            db.executemany(
                f"INSERT INTO {table} (rowid, text) VALUES (?, ?)",
                enumerate(_spaced(p.text) for p in passages),
            )
        for table, expression, has_all in searches:
            for (index,) in db.execute(
                f"SELECT rowid FROM {table} WHERE text MATCH ? ORDER BY rank", (expression,)
            ):
                found.setdefault(index, has_all)
    return list(found.items())


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s\0!-/:-@\[-`{-~¿¡“”‘’«»。、，？！]+", text.casefold())  # noqa: RUF001


def _spaced(text: str) -> str:
    return re.sub(UNSPACED, r" \g<0> ", text.replace("\0", " "))

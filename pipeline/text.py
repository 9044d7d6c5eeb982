"""Text made fit to tokenize, store and print."""


def well_formed(text: str) -> str:
    """Arguments and JSON can carry lone surrogates, which neither SQLite nor a tokenizer accepts."""
    return text.encode(errors="replace").decode()


def one_line(name: str) -> str:
    return " ".join(well_formed(name).splitlines())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

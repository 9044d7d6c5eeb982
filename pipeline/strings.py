"""Text made fit to tokenize, store and print."""


def well_formed(text: str) -> str:
    """Arguments and JSON can carry lone surrogates, which neither SQLite nor a tokenizer accepts."""
    return text.encode(errors="replace").decode()


def one_line(name: str) -> str:
    return " ".join(well_formed(name).splitlines())


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def in_bytes(size: int) -> str:
    return f"{size / 10**9:g} GB" if size >= 10**9 else f"{size / 10**6:g} MB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

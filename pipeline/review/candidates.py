"""A candidate is a model with its settings. The server's owner lists them in a TOML or YAML file."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from pipeline.errors import FrametalkError, error_summary
from pipeline.media.source import UnreadableError
from pipeline.models.fingerprint import PROCESS_SETTINGS, SOURCES, describe_settings
from pipeline.settings import DEFAULT_MODEL, AnswerSettings, Settings, describe_setting_error


@dataclass(frozen=True)
class Candidate:
    name: str
    settings: Settings
    answering: AnswerSettings

    def record(self) -> dict[str, Any]:
        """Return everything that affects this candidate's answers, as JSON."""
        return describe_settings(self.settings) | self.answering.model_dump(mode="json")


def only_candidate(settings: Settings, answering: AnswerSettings) -> Candidate:
    """Unless it is asked for another, a remote server answers with whichever model it has."""
    name = settings.base_url if settings.base_url and settings.model == DEFAULT_MODEL else settings.model
    return Candidate(name, settings, answering)


def read_candidates(path: Path, settings: Settings, answering: AnswerSettings) -> list[Candidate]:
    """What an entry leaves out is as in `settings` and `answering`."""
    if path.suffix.lower() not in (".toml", ".yaml", ".yml"):
        raise UnreadableError(path.name, "candidates are listed in a .toml or .yaml file")
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
        document = tomllib.loads(text) if path.suffix.lower() == ".toml" else yaml.safe_load(text)
    except OSError as error:
        raise UnreadableError(path.name, str(error.strerror).lower()) from error
    except yaml.YAMLError as error:
        raise UnreadableError(
            path.name, " ".join(str(error).replace('"<unicode string>", ', "").split())
        ) from error
    except ValueError as error:
        raise UnreadableError(path.name, error_summary(error)) from error

    entries = document.get("candidates") if isinstance(document, dict) else None
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise UnreadableError(path.name, "it needs a list called candidates, each with a name and a model")
    if others := sorted(set(map(str, document)) - {"candidates"}):
        raise UnreadableError(path.name, f"{others[0]} stands outside any candidate")
    candidates = []
    for number, entry in enumerate(entries, 1):
        try:
            candidates.append(_candidate(entry, path.expanduser().parent, settings, answering))
        except ValidationError as error:
            raise FrametalkError(
                f"{path.name}, candidate {number}: {describe_setting_error(error)}"
            ) from error
        except FrametalkError as error:
            raise FrametalkError(f"{path.name}, candidate {number}: {error}") from error
    check_names(candidates)
    return candidates


def check_names(candidates: Sequence[Candidate]) -> None:
    names = [candidate.name for candidate in candidates]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise FrametalkError(f"Two candidates are called {twice}; a file of candidates can name each.")


def _candidate(
    entry: dict[Any, Any], folder: Path, settings: Settings, answering: AnswerSettings
) -> Candidate:
    given = {str(key).replace("-", "_"): value for key, value in entry.items()}
    name = str(given.pop("name", None) or given.get("model") or given.get("base_url") or settings.model)
    if (
        unknown := set(given)
        - (set(Settings.model_fields) - PROCESS_SETTINGS)
        - set(AnswerSettings.model_fields)
    ):
        raise FrametalkError(f"{min(unknown)} is not a setting that a candidate can have.")
    for source in SOURCES:
        if isinstance(given.get(source), str) and (folder / given[source]).exists():
            given[source] = str((folder / given[source]).resolve())
    if "model" in given:  # the server's own adapter is not for another model
        given = dict.fromkeys(SOURCES) | given
    if given.get("backend", "remote") != "remote":
        given = {"base_url": None} | given
    if "base_url" in given:  # nor its key for another server
        given = {"remote_key": None} | given
    of_answer = {key: given.pop(key) for key in AnswerSettings.model_fields if key in given}
    return Candidate(
        name, Settings(**settings.model_dump() | given), AnswerSettings(**answering.model_dump() | of_answer)
    )

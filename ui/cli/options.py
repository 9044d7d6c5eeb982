"""Command-line options, derived from the settings classes so that each is described once."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel, DirectoryPath, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from pipeline import FrametalkError
from pipeline.settings import describe_setting_error

Command = Callable[..., None]


def option(name: str, help: str, *aliases: str, **more: Any) -> Any:
    """Every option is also the environment variable FRAMETALK_<NAME>."""
    flag = f"--{name.replace('_', '-')}"
    return typer.Option(flag, *aliases, help=help, envvar=f"FRAMETALK_{name.upper()}", **more)


def repeated(name: str, help: str, *aliases: str) -> Any:
    """For texts with spaces, at which typer would split their variable. `or_variable` reads it."""
    return typer.Option(f"--{name}", *aliases, help=f"{help} [env var: FRAMETALK_{name.upper()}]")


def or_variable(name: str, given: list[str] | None) -> list[str]:
    return given or list(filter(None, [os.environ.get(f"FRAMETALK_{name.upper()}")]))


def options_for(argument: str, model: type[BaseModel], *only: str) -> Callable[[Command], Command]:
    """Give a command an option for each field of `model`, and pass it an instance as `argument`."""
    names = only or tuple(model.model_fields)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**values: Any) -> None:
            given = {name: value for name in names if (value := values.pop(name)) is not None}
            try:
                values[argument] = model(**given)
            except ValidationError as error:
                raise FrametalkError(describe_setting_error(error)) from error
            command(**values)

        signature = inspect.signature(command)
        parameters = [parameter for name, parameter in signature.parameters.items() if name != argument]
        parameters += [_parameter(name, model.model_fields[name]) for name in names]
        wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kind: Any = field.annotation
    default = field.get_default(call_default_factory=True)
    if get_origin(kind) is tuple:
        kind, default = list[str] | None, None
    kind = {SecretStr | None: str | None, DirectoryPath | None: Path | None}.get(kind, kind)
    annotation = Annotated[kind, option(name, field.description or "")]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

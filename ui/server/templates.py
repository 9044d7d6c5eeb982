"""The Jinja environment for every page that the server renders."""

from typing import Any

from jinja2 import Environment, FileSystemLoader

from assets import ASSETS

TEMPLATES = Environment(
    loader=FileSystemLoader(ASSETS), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(template: str, /, **values: Any) -> str:
    return TEMPLATES.get_template(f"templates/{template}.html").render(values)

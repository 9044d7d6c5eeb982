"""Holds the web pages' CSS, JavaScript, templates, icons and example files."""

from pathlib import Path

ASSETS = Path(__file__).parent

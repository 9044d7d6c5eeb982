"""The page's CSS, JavaScript, templates, icon and examples."""

from pathlib import Path

ASSETS = Path(__file__).parent

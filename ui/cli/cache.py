"""`frametalk cache` shows or clears the disk caches."""

from typing import Annotated, Literal

import typer

from pipeline import Settings
from pipeline.errors import writing
from pipeline.store.caches import open_caches
from ui.cli.options import options_for
from ui.cli.terminal import printable


@options_for("settings", Settings, "cache", "media_cache_mb", "weights_cache_mb")
def cache(
    action: Annotated[
        Literal["show", "clear"], typer.Argument(help="Whether to show the caches or to clear them.")
    ] = "show",
    which: Annotated[Literal["all", "media", "weights"], typer.Argument(help="The cache to clear.")] = "all",
    *,
    settings: Settings,
) -> None:
    """Show or clear the disk caches.

    The media cache holds what is computed from uploads, and the weights cache holds converted models.
    Clearing them does not delete chats or uploads.
    """
    weights, media = open_caches(settings)
    if action == "clear":
        with writing(f"the cache in {settings.cache}"):
            if which != "weights":
                media.clear()
            if which != "media":
                weights.clear()

    models = weights.entries()
    print(f"media    {_usage(media.size(), settings.media_cache_mb)}  {media.root}")
    print(
        f"weights  {_usage(sum(model.size for model in models), settings.weights_cache_mb)}  {weights.root}"
    )
    for model in models:
        label = model.label
        what = f"{label['name']} at {label['revision'][:8]}, {label['quantize']}, {label['backend']}"
        print(printable(f"  {model.size / 1e6:,.0f} MB  {what}"))


def _usage(size: int, limit_mb: int) -> str:
    return f"{size / 1e6:,.1f} of {limit_mb:,} MB"

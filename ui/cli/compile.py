"""`frametalk compile` compiles a checkpoint into graphs for AWS Inferentia2."""

import shlex
from pathlib import Path
from typing import Annotated

from pipeline import Settings
from pipeline.settings import CompileSettings
from pipeline.store.caches import open_caches
from ui.cli.options import option, options_for
from ui.cli.terminal import print_aside, printable, progress_line

MODEL_OPTIONS = ("model", "adapter", "delta", "backend", "quantize", "context", "cache", "weights_cache_mb")


@options_for("options", CompileSettings)
@options_for("settings", Settings, *MODEL_OPTIONS)
def compile(
    out: Annotated[
        Path,
        option(
            "out",
            "The folder to write the compiled model to. Run the same command again to resume an "
            "interrupted compile.",
        ),
    ],
    *,
    settings: Settings,
    options: CompileSettings,
) -> None:
    """Compile a model for AWS Inferentia2.

    Compiling needs the Neuron SDK, but no Inferentia chip.
    """
    from pipeline.models.loading import compile_model

    folder = out.expanduser().absolute()
    with progress_line() as show:
        compile_model(settings, options, folder, open_caches(settings)[0], show, print_aside)
    what = "Compiled for Inferentia2" if options.target == "inf2" else "Traced for a rehearsal on the CPU"
    print(printable(f"{what}. To chat: frametalk serve --backend neuron --model {shlex.quote(str(folder))}"))

"""Compiles and loads graphs. This is the only part that differs between the chip and a rehearsal.

A rehearsal runs the same fixed-shape graphs on a CPU, with TorchScript in place of the Neuron SDK.
"""

import os
import shutil
import sysconfig
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pipeline.errors import FrametalkError
from pipeline.settings import Target

SDK = "torch-neuronx"
NO_SDK = (
    "The Neuron SDK is not installed; install torch-neuronx 2.9 and neuronx-cc from AWS's own index, as "
    "docs/inferentia.md shows, or rehearse with `frametalk compile --target cpu`."
)


class Tracer:
    """Traces with plain TorchScript, for a rehearsal. `NeuronTracer` compiles for the chip."""

    compiler_args: tuple[str, ...] = ()

    def compiler_versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def check_versions(self, folder: Path, versions: dict[str, str]) -> None:
        """Check nothing: TorchScript reads older files, and itself refuses those that are too new."""

    def compile(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path) -> None:
        # TorchScript warns that it is deprecated, and about every shape that it makes constant.
        with warnings.catch_warnings(action="ignore"):
            torch.jit.save(self._trace(module, inputs), path)

    def load(self, path: Path) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return torch.jit.load(path)

    def _trace(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
        return torch.jit.trace(module, inputs, check_trace=False)


class NeuronTracer(Tracer):
    compiler_args = ("--target", "inf2", "--model-type", "transformer", "--auto-cast", "none")

    def __init__(self) -> None:
        # The SDK finds its programs on PATH, and the virtual environment may not be activated.
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        try:
            from torch_neuronx import trace  # loading a graph needs this import too
        except ImportError as error:
            raise FrametalkError(NO_SDK) from error
        self._sdk_trace = trace

    def compiler_versions(self) -> dict[str, str]:
        if not shutil.which("neuronx-cc"):
            raise FrametalkError(NO_SDK)
        return super().compiler_versions() | {name: metadata.version(name) for name in (SDK, "neuronx-cc")}

    def check_versions(self, folder: Path, versions: dict[str, str]) -> None:
        if (needed := versions.get(SDK)) != (installed := metadata.version(SDK)):
            raise FrametalkError(
                f"{folder} was compiled with {SDK} {needed}, and this is {installed}; "
                "install that version, or compile again."
            )

    def _trace(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
        return self._sdk_trace(
            module,
            inputs,
            compiler_args=list(self.compiler_args),
            inline_weights_to_neff=True,
            cpu_backend=True,  # so that compiling needs no chip
        )


def tracer_for(target: Target) -> Tracer:
    return NeuronTracer() if target == "inf2" else Tracer()

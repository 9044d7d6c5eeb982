"""A helper that compiles models, and a mock Neuron SDK that is as strict as the SDK's documentation."""

import sys
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline import Settings
from pipeline.models.loading import compile_model
from pipeline.settings import CompileSettings
from pipeline.store.caches import open_caches

COMPILED_FAMILIES = ("smolvlm", "llava-llama", "llava-mistral", "llava-gemma", "onevision", "blip2")


def compile_into(folder, model, on_progress=lambda progress: None, **fields):
    """Compile the model into the folder, and return the messages that the compile reported."""
    fields = {"target": "cpu", "context": 512, "buckets": 2, **fields}
    options = {name: fields.pop(name) for name in CompileSettings.model_fields if name in fields}
    settings, lines = Settings(model=str(model), **fields), []
    compile_model(
        settings, CompileSettings(**options), folder, open_caches(settings)[0], on_progress, lines.append
    )
    return lines


class Operators(TorchDispatchMode):
    """Records the operators that torch-xla would see, after PyTorch's own decompositions."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*arguments, **(named or {}))


class FakeSdk:
    def __init__(self, folder, monkeypatch, version="2.9.0.2.15.32035"):
        self.calls, self.operators = [], Operators()
        for package, number in {"torch_neuronx": version, "neuronx_cc": "2.27.5334.0"}.items():
            (info := folder / f"{package}-{number}.dist-info").mkdir(parents=True)
            (info / "METADATA").write_text(f"Name: {package.replace('_', '-')}\nVersion: {number}\n")
        (folder / "neuronx-cc").touch(0o755)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PATH", str(folder), prepend=":")
        monkeypatch.setitem(sys.modules, "torch_neuronx", SimpleNamespace(trace=self.trace))

    def trace(
        self,
        func,
        example_inputs,
        *,
        input_output_aliases=None,
        compiler_workdir=None,
        compiler_args=None,
        partitioner_config=None,
        inline_weights_to_neff=True,
        cpu_backend=False,
    ):
        """Trace on the CPU, and fail on an unknown keyword or an unused input.

        The real SDK only warns about an unknown keyword, and drops an unused input.
        """
        assert type(example_inputs) is tuple and all(type(each) is torch.Tensor for each in example_inputs)
        self.calls.append((compiler_args, inline_weights_to_neff, cpu_backend))
        with self.operators:
            func(*example_inputs)
        traced = torch.jit.trace(func, example_inputs, check_trace=False)
        assert all(each.uses() for each in traced.graph.inputs())
        return traced

"""Builds the test inputs that validate each compiled graph.

Eager PyTorch records reference outputs at compile time, and the loaded graph must reproduce them.
"""

from collections.abc import Sequence

import torch

from pipeline.backends.neuron.manifest import GraphSpec
from pipeline.backends.neuron.steps import HostTensors
from pipeline.settings import Precision

Tensors = dict[str, torch.Tensor]

# The relative L2 error that is allowed. The chip rounds at different points than eager PyTorch does.
TOLERANCES: dict[Precision, float] = {"bfloat16": 0.1, "float32": 0.005}
# The test uses real text and its real KV. On random inputs, rounding alone would move the logits far.
TEXT = "A small boat leaves the harbour at dawn, and two people on the pier watch it go. "


def reference_pixels(spec: GraphSpec, edge: int, dtype: torch.dtype) -> Tensors:
    noise = torch.randn(spec.batch, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return {"pixels": torch.nn.functional.interpolate(noise, edge, mode="bilinear").to(dtype)}


def reference_step(
    spec: GraphSpec, tokens: Sequence[int], host: HostTensors, decoder: torch.nn.Module, no_past: torch.Tensor
) -> Tensors:
    """Return a decoder graph's test case: the tokens' KV as the past, and the same tokens as new input."""
    prefill_spec, ids = GraphSpec("prefill", len(tokens), 1), torch.tensor(tokens)
    _, past = decoder(*host.inputs(prefill_spec, host.embeddings[ids], torch.arange(len(ids)), no_past))
    return {"tokens": ids.repeat(spec.batch)[: spec.batch], "past": past}


def reference_step_inputs(spec: GraphSpec, trial: Tensors, host: HostTensors) -> Tensors:
    if spec.kind == "vision":
        return {"pixels": trial["pixels"]}
    positions = trial["past"].shape[3] + torch.arange(spec.batch)
    step = host.inputs(spec, host.embeddings[trial["tokens"]], positions, trial["past"])
    # Attention ignores the order of the keys. Flipping the past and its mask tests the buffer's far end.
    step.visible[..., : spec.past] = step.visible[..., : spec.past].flip(-1)
    return step._replace(past=step.past.flip(3))._asdict()


def output_names(spec: GraphSpec) -> tuple[str, ...]:
    return ("features",) if spec.kind == "vision" else ("logits", "new")


def relative_error(got: torch.Tensor, expected: torch.Tensor) -> float:
    """Return the relative L2 error."""
    return float((got.double() - expected.double()).norm() / expected.double().norm())

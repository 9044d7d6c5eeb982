"""How much memory a model will take, worked out before any weight is read."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pipeline.backends.torch import devices
from pipeline.errors import FrametalkError

PRECISIONS = ("none", "int8", "int4")  # the best first
WORKSPACE_BYTES = 10**9  # one step's activations, and the allocator's slack
DEFAULT_CONTEXT = 8192  # a longer one is no reason to quantize: it gets the memory that is left
SMALLER_CONTEXTS = (4096, 2048, 1024)


@dataclass(frozen=True)
class Footprint:
    """In numbers, not bytes."""

    projections: int  # the weights that quantization applies to
    other_weights: int
    kv_per_token: int

    def projection_bytes(self, quantize: str, dtype: torch.dtype) -> int:
        # NF4 keeps a float32 scale for every 64 weights. Other methods' checkpoints count as 4 bits too.
        each = {"none": dtype.itemsize, "int8": 1}.get(quantize, 1 / 2 + 4 / 64)
        return round(self.projections * each)

    def weight_bytes(self, quantize: str, dtype: torch.dtype) -> int:
        return self.projection_bytes(quantize, dtype) + self.other_weights * dtype.itemsize

    def total_bytes(self, quantize: str, dtype: torch.dtype, tokens: int) -> int:
        kv_bytes = tokens * self.kv_per_token * dtype.itemsize
        return self.weight_bytes(quantize, dtype) + kv_bytes + WORKSPACE_BYTES

    def choose(
        self, name: str, wanted: str, choices: Sequence[str], tokens: int, device: torch.device, share: float
    ) -> str:
        """`wanted`, or for "auto" the best of `choices`, if it fits with a context of `tokens`."""
        dtype, room = devices.precision(device), devices.free_bytes(device) * share
        candidates = choices if wanted == "auto" else [wanted]
        for quantize in candidates:
            if self.total_bytes(quantize, dtype, tokens) <= room:
                return quantize
        needed = self.total_bytes(candidates[-1], dtype, tokens)
        raise FrametalkError(
            f"Cannot load {name}: with --quantize {candidates[-1]} it needs about {needed / 1e9:.1f} GB, and "
            f"the {devices.describe(device)} has {room / 1e9:.1f} GB to spare; "
            f"{self._advice(choices, dtype, tokens, room)}."
        )

    def check_conversion(self, name: str, cpu: torch.device, dtype: torch.dtype) -> None:
        """Converting for OpenVINO starts from the whole model."""
        needed, room = self.weight_bytes("none", dtype), devices.free_bytes(cpu)
        if needed > room:
            advice = self._advice(PRECISIONS, torch.float32, DEFAULT_CONTEXT, room, "--backend torch ")
            raise FrametalkError(
                f"Cannot convert {name}: that needs at least {needed / 1e9:.1f} GB of memory, and "
                f"{room / 1e9:.1f} GB are free; {advice}."
            )

    def _advice(
        self, choices: Sequence[str], dtype: torch.dtype, tokens: int, room: float, flags: str = ""
    ) -> str:
        for context in (tokens, *(smaller for smaller in SMALLER_CONTEXTS if smaller < tokens)):
            for quantize in choices:
                if self.total_bytes(quantize, dtype, context) <= room:
                    shorter = f" --context {context}" if context < tokens else ""
                    return f"{flags}--quantize {quantize}{shorter} would fit"
        return "no setting would fit, so choose a smaller model"

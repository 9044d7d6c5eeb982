"""Implements `VisionEncoder` and `Decoder` on PyTorch."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from pipeline.backends.torch import devices
from pipeline.backends.torch.attention import ATTENTION, PagedCache
from pipeline.backends.torch.batch import BLOCK_SIZE, Batch, Shape
from pipeline.backends.torch.footprint import DEFAULT_CONTEXT
from pipeline.backends.torch.graphs import (
    MAX_CAPTURED_TOKENS,
    MIN_BLOCKS,
    CapturedSteps,
    CudaRecorder,
    Recorder,
)
from pipeline.backends.torch.layers import disable_int8_outliers, kv_shape
from pipeline.engine.contracts import DecoderRow
from pipeline.families.parts import ModelParts, VisionFunction

ADVICE = "ask with fewer files, or start with fewer --frames, a smaller --context or a smaller --gpu-share"
# cuDNN attention is left out, because it builds a plan for each new shape.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TorchVision:
    def __init__(self, tower: VisionFunction, device: torch.device) -> None:
        # A CPU gains nothing from batching, and cancelling would have to wait for the whole batch.
        self.batch_size = 1 if device.type == "cpu" else 16
        self._tower = tower
        self._device = device
        self._dtype = devices.precision(device)

    @torch.no_grad()
    def encode(self, units: Sequence[np.ndarray]) -> list[np.ndarray]:
        embeddings: list[np.ndarray] = []
        with devices.reporting_out_of_memory(self._device, ADVICE), sdpa_kernel(KERNELS):
            for _, same_shape in groupby(units, key=np.shape):
                pixels = torch.from_numpy(np.stack(list(same_shape))).to(self._device, self._dtype)
                embeddings += list(self._tower(pixels).float().cpu().numpy())
        return embeddings


class TorchDecoder:
    """A decoder with a paged KV cache. It modifies the modules, so `generate` cannot use them afterwards."""

    block_size = BLOCK_SIZE

    def __init__(self, parts: ModelParts, device: torch.device, tokens: int, record: Recorder | None) -> None:
        self.num_blocks = -(-tokens // BLOCK_SIZE)
        self.chunk_tokens = 128 if device.type == "cpu" else 1024
        self._device = device
        self._decoder, self._head, self._extra_width = parts.decoder, parts.head, parts.extra_width
        self._decoder.set_attn_implementation(ATTENTION)
        disable_int8_outliers(self._decoder)

        # The engine needs embeddings on the host. The weight is replaced rather than moved, because the
        # LM head may be tied to it.
        self._embeddings = parts.embeddings
        self._embeddings.weight = torch.nn.Parameter(self._embeddings.weight.cpu(), requires_grad=False)
        self._embeddings.cpu()

        layers, heads, width = kv_shape(self._decoder.config)
        self._pool = torch.empty(
            (layers, 2, self.num_blocks + 1, BLOCK_SIZE, heads, width),
            dtype=self._embeddings.weight.dtype,
            device=device,
        )
        self._steps = CapturedSteps(self._forward, device, record)
        self._warm_up(parts.axes)

    @property
    def uses_graphs(self) -> bool:
        return self._steps.enabled

    def _warm_up(self, axes: int) -> None:
        """Capture the CUDA graphs for a single request, so that the first questions do not wait for them."""
        row = DecoderRow(self.embed([0]), np.zeros((axes, 1), np.int64), blocks=[self.num_blocks], past=0)
        self.step([row])
        blocks = MIN_BLOCKS
        while self.uses_graphs and blocks <= min(self.num_blocks, DEFAULT_CONTEXT // BLOCK_SIZE):
            for tokens in (1, MAX_CAPTURED_TOKENS // 2, MAX_CAPTURED_TOKENS):
                self._run([row], Shape(1, tokens, blocks))
            blocks *= 2

    @torch.no_grad()
    def embed(self, token_ids: Sequence[int]) -> np.ndarray:
        embeddings = self._embeddings(torch.tensor(token_ids)).float().numpy()
        return np.pad(embeddings, [(0, 0), (0, self._extra_width)])

    def step(self, rows: Sequence[DecoderRow]) -> np.ndarray:
        return self._run(rows, self._steps.padded(Shape.of(rows)))

    @torch.no_grad()
    def _run(self, rows: Sequence[DecoderRow], shape: Shape) -> np.ndarray:
        with devices.reporting_out_of_memory(self._device, ADVICE):
            logits = self._steps.run(Batch.of(rows, shape, spare_block=self.num_blocks), shape)
            return logits[: len(rows)].to("cpu", copy=True).numpy()

    def _forward(self, batch: Batch) -> torch.Tensor:
        cache = PagedCache(self._pool, batch)
        with sdpa_kernel(KERNELS):
            hidden = self._decoder(
                inputs_embeds=batch.embeddings.to(self._pool.dtype),
                position_ids=batch.positions.squeeze(0),  # with one axis, transformers wants [rows, tokens]
                cache=cache,
                use_cache=True,
                paged=cache,
            ).last_hidden_state
        return self._head(hidden[:, -1]).float()

    def save_blocks(self, blocks: Sequence[int]) -> dict[str, np.ndarray]:
        # The blocks are saved as raw bytes, because NumPy has no bfloat16.
        return {"kv": self._pool.movedim(2, 0)[list(blocks)].contiguous().cpu().view(torch.uint8).numpy()}

    def load_blocks(self, blocks: Sequence[int], saved: dict[str, np.ndarray]) -> None:
        self._pool.movedim(2, 0)[list(blocks)] = (
            torch.tensor(saved["kv"]).view(self._pool.dtype).to(self._device)
        )


def start_backend(parts: ModelParts, device: torch.device, tokens: int) -> tuple[TorchVision, TorchDecoder]:
    with devices.reporting_out_of_memory(device, ADVICE):
        record = CudaRecorder(device) if device.type == "cuda" else None
        return TorchVision(parts.vision, device), TorchDecoder(parts, device, tokens, record)

"""Implements `VisionEncoder` and `Decoder` on compiled Neuron graphs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from pipeline.backends.neuron.manifest import GraphSpec, Port, Signature
from pipeline.backends.neuron.steps import HostTensors
from pipeline.engine.contracts import DecoderRow

BLOCK_SIZE = 32


def port_of(tensor: torch.Tensor) -> Port:
    return Port(shape=tuple(tensor.shape), dtype=str(tensor.dtype).removeprefix("torch."))


class Graph:
    """A loaded graph that checks its inputs' shapes and dtypes.

    The chip rejects a mismatch, but TorchScript on a CPU would accept it.
    """

    def __init__(
        self, spec: GraphSpec, signature: Signature, module: Callable[..., Sequence[torch.Tensor]]
    ) -> None:
        self.spec, self.signature, self._module = spec, signature, module

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        for (name, port), given in zip(self.signature.inputs.items(), map(port_of, inputs), strict=True):
            if given != port:
                raise ValueError(f"the graph {self.spec.name} takes {name} as {port}, not as {given}")
        # TorchScript's optimizer would profile the first calls, and then fuse and round differently.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return self._module(*(tensor.contiguous() for tensor in inputs))


class CompiledVision:
    def __init__(self, graph: Graph) -> None:
        self.batch_size = graph.spec.batch
        self._graph = graph
        self._dtype = getattr(torch, graph.signature.inputs["pixels"].dtype)

    def encode(self, units: Sequence[np.ndarray]) -> list[np.ndarray]:
        pixels = torch.zeros(self.batch_size, *units[0].shape, dtype=self._dtype)
        pixels[: len(units)] = torch.from_numpy(np.stack(units))
        (features,) = self._graph(pixels)
        return list(features[: len(units)].numpy())


class CompiledDecoder:
    """A decoder whose KV cache is on the host. Rows run one at a time, each with its whole past as input."""

    block_size = BLOCK_SIZE

    def __init__(
        self, graphs: Mapping[GraphSpec, Graph], host: HostTensors, kv_bytes: int, min_tokens: int
    ) -> None:
        self._graphs, self._host = graphs, host
        self.chunk_tokens = max(spec.batch for spec in graphs)
        layers, _, heads, _, width = next(iter(graphs.values())).signature.inputs["past"].shape
        dtype = host.positions.dtype
        tokens = max(min_tokens, kv_bytes // (layers * 2 * heads * width * dtype.itemsize))
        self.num_blocks = -(-tokens // BLOCK_SIZE)
        self._pool = torch.empty(self.num_blocks, BLOCK_SIZE, layers, 2, heads, width, dtype=dtype)

    def embed(self, token_ids: Sequence[int]) -> np.ndarray:
        return self._host.embeddings[list(token_ids)].float().numpy()

    def step(self, rows: Sequence[DecoderRow]) -> np.ndarray:
        return np.stack([self._run_row(row) for row in rows])

    def _run_row(self, row: DecoderRow) -> np.ndarray:
        """Run one row in chunks, each on the smallest graph that fits. Return its last token's logits."""
        pool = self._pool.flatten(0, 1)
        slots = (torch.tensor(row.blocks)[:, None] * BLOCK_SIZE + torch.arange(BLOCK_SIZE)).flatten()
        for start in range(0, len(row.embeddings), self.chunk_tokens):
            chunk, past_length = slice(start, start + self.chunk_tokens), row.past + start
            embeddings, positions = torch.tensor(row.embeddings[chunk]), torch.tensor(row.positions[0, chunk])
            count = len(embeddings)
            spec = min(
                (spec for spec in self._graphs if spec.batch >= count and spec.past >= past_length),
                key=lambda spec: (spec.batch, spec.past),
            )
            past = pool[slots[:past_length]].movedim(0, 3)
            logits, new = self._graphs[spec](*self._host.inputs(spec, embeddings, positions, past))
            pool[slots[past_length : past_length + count]] = new.movedim(3, 0)[:count]
        return logits[0].numpy()

    def save_blocks(self, blocks: Sequence[int]) -> dict[str, np.ndarray]:
        return {"kv": self._pool[list(blocks)].view(torch.uint8).numpy()}  # NumPy has no bfloat16

    def load_blocks(self, blocks: Sequence[int], saved: dict[str, np.ndarray]) -> None:
        self._pool[list(blocks)] = torch.tensor(saved["kv"]).view(self._pool.dtype)

"""The Vision encoder and the Decoder on compiled graphs."""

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
    """As strict as the chip. TorchScript on a CPU would let other shapes and types through."""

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
    """The pool is on the host, and each call takes a row's whole past along. Rows take turns."""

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
        return np.stack([self._read(row) for row in rows])

    def _read(self, row: DecoderRow) -> np.ndarray:
        pool = self._pool.flatten(0, 1)
        slots = (torch.tensor(row.blocks)[:, None] * BLOCK_SIZE + torch.arange(BLOCK_SIZE)).flatten()
        for start in range(0, len(row.embeddings), self.chunk_tokens):
            piece, held = slice(start, start + self.chunk_tokens), row.past + start
            embeddings, positions = torch.tensor(row.embeddings[piece]), torch.tensor(row.positions[0, piece])
            count = len(embeddings)
            spec = min(
                (spec for spec in self._graphs if spec.batch >= count and spec.past >= held),
                key=lambda spec: (spec.batch, spec.past),
            )
            past = pool[slots[:held]].movedim(0, 3)
            logits, new = self._graphs[spec](*self._host.inputs(spec, embeddings, positions, past))
            pool[slots[held : held + count]] = new.movedim(3, 0)[:count]
        return logits[0].numpy()

    def save_blocks(self, blocks: Sequence[int]) -> dict[str, np.ndarray]:
        return {"kv": self._pool[list(blocks)].view(torch.uint8).numpy()}  # NumPy has no bfloat16

    def load_blocks(self, blocks: Sequence[int], saved: dict[str, np.ndarray]) -> None:
        self._pool[list(blocks)] = torch.tensor(saved["kv"]).view(self._pool.dtype)

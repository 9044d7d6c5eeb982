"""transformers' modules to OpenVINO graphs with compressed weights."""

import contextlib
import io
import logging
import shutil
import warnings
from collections.abc import Callable
from errno import ENOSPC
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
from openvino._offline_transformations import apply_make_stateful_transformation
from transformers import DynamicCache

from pipeline.backends.openvino import DECODER, EMBEDDINGS, HEAD, VISION
from pipeline.backends.openvino.integer import use_integers
from pipeline.events import Progress, Report
from pipeline.families.base import ModelParts

INT4_SHARE = 0.8  # NNCF leaves the most sensitive rest in int8
INT4_GROUP = 64  # must divide every projection's input width; 128 does not divide SmolVLM's 960 or 576


def convert(parts: ModelParts, folder: Path, quantize: str, report: Report) -> None:
    hidden = torch.zeros(2, parts.decoder.config.hidden_size)
    # int4 is for the decoder's layers, where nearly all of a large model's weights are.
    head = "none" if quantize == "none" else "int8"
    graphs: dict[str, Callable[[], Any]] = {
        VISION: lambda: _vision(parts) if quantize == "none" else use_integers(_vision(parts)),
        DECODER: lambda: _compress(_stateful_decoder(parts.decoder), quantize),
        HEAD: lambda: _compress(_trace(parts.head, hidden, [-1, hidden.shape[1]]), head),
    }
    for number, (name, build) in enumerate(graphs.items(), 1):
        report(Progress("Converting the model (first start only)", number, len(graphs)))
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            _save(build(), folder / name)
    # A plain table, mapped into memory: only the rows that are used are ever read.
    np.save(folder / EMBEDDINGS, parts.embeddings.weight.detach().numpy())


def _trace(module: torch.nn.Module, example: torch.Tensor, shape: list[int]) -> Any:
    return ov.convert_model(module.eval(), example_input=(example,), input=[ov.PartialShape(shape)])


def _vision(parts: ModelParts) -> Any:
    """One graph for whole pictures too. It is as quick as one for a fixed size, and saves the memory."""
    _, _, kept = example = parts.patchwise_example
    shapes = [[3, -1, -1], [-1], *([-1, tensor.shape[1]] for tensor in kept)]
    return ov.convert_model(
        parts.patchwise.eval(), example_input=example, input=list(map(ov.PartialShape, shapes))
    )


class _ExplicitCache(torch.nn.Module):
    """The decoder, with each layer's keys and values as plain inputs and outputs."""

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(
        self,
        inputs_embeds: torch.Tensor,
        attention_mask: torch.Tensor,
        position_ids: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        output = self.decoder(
            inputs_embeds=inputs_embeds,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=cache,
            use_cache=True,
        )
        return output.last_hidden_state, *(
            tensor for layer in cache.layers for tensor in (layer.keys, layer.values)
        )


def _stateful_decoder(decoder: Any) -> Any:
    """The form that OpenVINO's paged-attention pass recognises: KV in state, gathered by `beam_idx`."""
    config = decoder.config
    heads, head_width = config.num_key_value_heads, config.head_dim
    states = {f"past.{i}": f"present.{i}" for i in range(2 * config.num_hidden_layers)}
    shapes = {
        "inputs_embeds": [-1, -1, config.hidden_size],
        "attention_mask": [-1, -1],
        "position_ids": [-1, -1],
        **{name: [-1, heads, -1, head_width] for name in states},
    }
    # Two rows of three new tokens after five: no size is 0 or 1, which tracing would take for a constant.
    example = (
        torch.zeros(2, 3, config.hidden_size),
        torch.ones(2, 8, dtype=torch.long),
        torch.arange(5, 8).repeat(2, 1),
        [torch.zeros(2, heads, 5, head_width) for _ in states],
    )
    graph = ov.convert_model(_ExplicitCache(decoder).eval(), example_input=example)
    for port, (name, shape) in zip(graph.inputs, shapes.items(), strict=True):
        port.get_tensor().set_names({name})
        port.get_node().set_friendly_name(name)
        port.get_node().set_partial_shape(ov.PartialShape(shape))
    for port, name in zip(graph.outputs, ["hidden", *states.values()], strict=True):
        port.get_tensor().set_names({name})

    beam = ops.parameter([-1], ov.Type.i32, name="beam_idx")
    beam.output(0).get_tensor().set_names({"beam_idx"})
    graph.add_parameters([beam])
    for name in states:
        consumers = graph.input(name).get_target_inputs()
        gathered = ops.gather(graph.input(name), beam, ops.constant(0))
        for consumer in consumers:
            consumer.replace_source_output(gathered.output(0))
    graph.validate_nodes_and_infer_types()
    apply_make_stateful_transformation(graph, states)

    rows = ops.gather(ops.shape_of(graph.input("inputs_embeds")), ops.constant([0]), ops.constant(0))
    for node in graph.get_ops():
        if node.get_type_name() == "ReadValue":
            empty = ops.concat([rows, ops.constant(np.array([heads, 0, head_width], np.int64))], 0)
            node.set_arguments([ops.broadcast(ops.constant(0.0, ov.Type.f32), empty)])
    graph.validate_nodes_and_infer_types()
    return graph


def _compress(graph: Any, precision: str) -> Any:
    if precision == "none":
        return graph
    options: dict[str, Any] = {"mode": nncf.CompressWeightsMode.INT8_SYM}  # a zero point slows decoding
    if precision == "int4":
        options = {
            "mode": nncf.CompressWeightsMode.INT4_ASYM,
            "ratio": INT4_SHARE,
            "group_size": INT4_GROUP,
            "all_layers": True,  # or NNCF takes the last projection for the head, which is a graph of its own
        }
    nncf.set_log_level(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars; standard output is for answers
        return nncf.compress_weights(graph, **options)


def _save(graph: Any, path: Path) -> None:
    try:
        ov.save_model(graph, path, compress_to_fp16=False)
    except RuntimeError as error:
        # OpenVINO says only that a stream failed, and removes what it had written.
        weights = sum(node.get_byte_size() for node in graph.get_ops() if node.get_type_name() == "Constant")
        if shutil.disk_usage(path.parent).free < weights:
            raise OSError(ENOSPC, "No space left on device") from error
        raise

"""A graph's linear layers in int8 arithmetic, with activations quantized as they come.

- They become 1x1 convolutions: on AVX2 that kernel is twice as quick as float32, and the matrix one is not.
- Activations get seven bits, because without VNNI a sum of two 8-bit products can overflow.
- They are rotated first, and the weights with them. That leaves the product as it is, and spreads a few
  huge channels over their neighbours, so that those are not rounded to nothing.
"""

import math
from typing import Any

import numpy as np
import openvino.opset13 as ops

ROTATED_TOGETHER = 64  # channels
ZERO, LARGEST = 64, 63  # an activation is a whole number within LARGEST of ZERO


def use_integers(graph: Any) -> Any:
    quantized: dict[Any, tuple[Any, Any]] = {}  # queries, keys and values share their input
    for node in graph.get_ordered_ops():
        if _is_linear(node):
            rows, weights = node.input_value(0), node.input_value(1).get_node().data
            rotation = _hadamard(math.gcd(weights.shape[1], ROTATED_TOGETHER))
            if rows not in quantized:
                quantized[rows] = _quantize(rows, rotation, weights.shape[1])
            rotated = (weights.reshape(-1, len(rotation)) @ rotation).reshape(weights.shape)
            node.output(0).replace(_product(*quantized[rows], rotated).output(0))
    graph.validate_nodes_and_infer_types()
    return graph


def _is_linear(node: Any) -> bool:
    """[rows, inputs] by constant [outputs, inputs]."""
    return bool(
        node.get_type_name() == "MatMul"
        and node.get_attributes() == {"transpose_a": False, "transpose_b": True}
        and node.input_value(1).get_node().get_type_name() == "Constant"
        and node.get_output_partial_shape(0).rank == 2
    )


def _quantize(rows: Any, rotation: np.ndarray, width: int) -> tuple[Any, Any]:
    """[1, width, 1, rows] of whole numbers, and each row's scale: [rows, 1]."""
    rotated = ops.matmul(ops.reshape(rows, [-1, len(rotation)], False), _floats(rotation), False, False)
    rotated = ops.reshape(rotated, [1, 1, -1, width], False)
    peaks = ops.add(ops.reduce_max(ops.absolute(rotated), [3], True), _floats(1e-9))
    shifted = ops.add(ops.multiply(rotated, ops.divide(_floats(LARGEST), peaks)), _floats(ZERO))
    whole = ops.fake_quantize(shifted, *map(_floats, (0, 255, 0, 255)), 256)  # how OpenVINO spells uint8
    return ops.transpose(whole, [0, 3, 1, 2]), ops.reshape(peaks, [-1, 1], False)


def _product(whole: Any, peaks: Any, weights: np.ndarray) -> Any:
    steps = np.maximum(np.abs(weights).max(1, keepdims=True), 1e-9) / 127
    integers = np.round(weights / steps).astype(np.int8)
    scales = (steps / LARGEST)[..., None, None]  # [outputs, 1, 1, 1]
    kernel = ops.multiply(ops.convert(ops.constant(integers[..., None, None]), "f32"), _floats(scales))
    sums = ops.convolution(whole, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    centered = ops.add(sums, _floats((-ZERO * integers.sum(1) * scales.ravel()).reshape(1, -1, 1, 1)))
    return ops.multiply(ops.reshape(ops.transpose(centered, [0, 2, 3, 1]), [-1, len(weights)], False), peaks)


def _hadamard(size: int) -> np.ndarray:
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron(matrix, [[1, 1], [1, -1]]) / math.sqrt(2)
    return matrix.astype(np.float32)


def _floats(values: Any) -> Any:
    return ops.constant(np.asarray(values, np.float32))

"""Emulates CUDA graphs on a CPU.

A replay reuses the captured memory and runs none of the step's Python. Capturing fails if an operator needs a
tensor's values on the host.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        masks = operator.overloadpacket is torch.ops.aten.index and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        needs_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if masks or (needs_values and operator.overloadpacket is not torch.ops.aten.index):
            raise RuntimeError(f"{operator} waits for the device")
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result


def record(step):
    step()
    with _Recording() as recording:
        output = step()

    def replay():
        for operator, args, kwargs, recorded in recording.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operator(*args, **kwargs)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        return output

    return replay

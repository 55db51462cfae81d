"""CUDA graphs, emulated on a CPU.

Capture records every ATen call with the very tensors it was given, and then undoes their writes.
Replay makes the same calls again. As on a GPU, Python does not run then: a value that was read on
the host or baked into a call stays as it was, and a tensor that was rebound is not followed.
"""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves, tree_map_only

WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.broken = [], [], False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        by_mask = any(getattr(leaf, "dtype", None) == torch.bool for leaf in tree_leaves(args[1:]))
        if WAITS & set(operator.tags) and (operator != torch.ops.aten.index.Tensor or by_mask):
            self.broken = True
            raise RuntimeError("operation not permitted when stream is capturing")
        # Detached, so that each keeps its memory even if the caller rebinds it.
        held = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        for argument, value in zip(operator._schema.arguments, held[0], strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(value)]
        result = operator(*args, **kwargs)
        if not any(returned.alias_info for returned in operator._schema.returns):
            self.calls.append(
                (operator, held, tree_map_only(torch.Tensor, torch.Tensor.detach, result))
            )
        elif operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, held, None))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, (args, kwargs), outputs in self.calls:
            result = operator(*args, **kwargs)
            for output, value in zip(tree_leaves(outputs), tree_leaves(result), strict=False):
                if isinstance(output, torch.Tensor):
                    output.copy_(value)


@contextmanager
def capture(graph, _pool, _stream):
    try:
        with torch.random.fork_rng(devices=[]), graph:  # capturing draws no number
            yield
    finally:
        for tensor, before in reversed(graph.overwritten):
            tensor.copy_(before)
        if graph.broken:
            raise RuntimeError("operation failed due to a previous error during capture")


def record_triton_launches(patch):
    """The interpreter works on raw memory, which a dispatch mode does not see."""
    from triton.runtime.interpreter import InterpretedFunction

    run = InterpretedFunction.run

    def record_or_run(kernel, *args, **kwargs):
        graph = _get_current_dispatch_mode()
        if not isinstance(graph, Graph):
            return run(kernel, *args, **kwargs)
        held = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        return graph.calls.append((partial(run, kernel), held, None))

    patch.setattr(InterpretedFunction, "run", record_or_run)


def emulate(patch):
    """Returns the pools that were released by hand."""
    stream, released = SimpleNamespace(wait_stream=lambda _: None), []
    generator = SimpleNamespace(clone_state=lambda: None, graphsafe_set_state=lambda _: None)
    for name, value in {
        "CUDAGraph": Graph,
        "graph": capture,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "is_current_stream_capturing": lambda: isinstance(_get_current_dispatch_mode(), Graph),
        "current_device": lambda: 0,
        "default_generators": [generator],
        "graph_pool_handle": lambda: (0, 1),
        "memory_snapshot": lambda: [{"segment_pool_id": (0, 1), "active_size": 0}],
    }.items():
        patch.setattr(torch.cuda, name, value)
    patch.setattr(torch._C, "_cuda_endAllocateToPool", lambda *_: None)
    patch.setattr(torch._C, "_cuda_releasePool", lambda _, pool: released.append(pool))
    patch.setattr("kmhas.training.step.fallback.can_capture", lambda _: True)
    # A GPU's dropout and its shapes, since the CPU's own dropout draws its bits on the host.
    patch.setattr("kmhas.model.kernels._dropped", lambda x, rate: (functional.dropout(x, rate), 1))
    patch.setattr("kmhas.model.network.Network.few_shapes", True)
    return released

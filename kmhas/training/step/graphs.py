"""Replaying a function as one CUDA graph, since launching its kernels costs more than they do."""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from kmhas.errors import first_cause

log = logging.getLogger(__name__)

Function = Callable[[Sequence[Tensor]], None]


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class Graphs:
    """Runs one function, which must act only through tensors that outlive it.

    The first call with each shape runs uncaptured. That is a real call, and also the warm-up that
    capture needs; capture itself runs nothing. So there is no state to put back afterwards.
    """

    def __init__(self) -> None:
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self.replays = 0
        self.failure: str | None = None  # once a capture has failed, every call runs uncaptured

    def run(self, function: Function, inputs: Sequence[Tensor]) -> None:
        shapes = tuple(tensor.shape for tensor in inputs)
        if self.failure:
            function(inputs)
        elif shapes in self._graphs:
            graph, static_inputs = self._graphs[shapes]
            torch._foreach_copy_(static_inputs, list(inputs))
            graph.replay()
            self.replays += 1
        else:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                function(inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            self._capture(function, shapes, [tensor.clone() for tensor in inputs])
            if self.failure:
                log.warning("A CUDA graph could not be captured: %s", self.failure)
                self._free_pool()

    def _capture(
        self, function: Function, shapes: tuple[torch.Size, ...], static_inputs: list[Tensor]
    ) -> None:
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        usable_state = generator.clone_state()
        try:
            # The outer context puts the stream back even if ending the capture fails.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, self._pool, self._stream):
                function(static_inputs)
        except RuntimeError as error:
            self.failure = first_cause(error)  # ending a broken capture raises a vaguer error
            generator.graphsafe_set_state(usable_state)  # a broken capture leaves it unusable
        else:
            self._graphs[shapes] = graph, static_inputs

    def _free_pool(self) -> None:
        """The graphs' memory is apart from torch's cache, so uncaptured steps cannot reuse it."""
        device = torch.cuda.current_device()
        with suppress(RuntimeError):  # it raises if torch has done this already
            torch._C._cuda_endAllocateToPool(device, self._pool)
        self._graphs.clear()
        gc.collect()
        torch.cuda.empty_cache()
        # Some versions of torch never drop a failed capture's hold on the pool. Dropping it twice
        # would corrupt the allocator, so first look for idle memory that is still held.
        segments = torch.cuda.memory_snapshot()
        if any(s["segment_pool_id"] == self._pool and not s["active_size"] for s in segments):
            torch._C._cuda_releasePool(device, self._pool)
            torch.cuda.empty_cache()

"""Side streams for the parameters' gradients, which nothing in the backward pass waits for."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from kmhas.model.batching import LAUNCH_BOUND_SLOTS

STREAMS = 2


class SideStreams:
    def __init__(self) -> None:
        self._streams: list[torch.cuda.Stream] = []
        # Until the join, or the main stream would reuse their memory while it is being read.
        self._held: list[tuple[Tensor, ...]] = []

    @contextmanager
    def fork(self, *inputs: Tensor) -> Iterator[None]:
        """Run the body beside the current stream. `inputs` are what it reads, a row a token."""
        # A large batch leaves no room on the GPU, and holding its tensors would cost much memory.
        if not inputs[0].is_cuda or len(inputs[0]) > LAUNCH_BOUND_SLOTS:
            yield
            return
        turn = len(self._held) % STREAMS
        if turn == len(self._streams):
            self._streams.append(torch.cuda.Stream())
        self._held.append(inputs)
        self._streams[turn].wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._streams[turn]):
            yield

    def join(self) -> None:
        held, self._held = self._held, []
        # A capture may wait only for the streams that it has forked.
        for stream in self._streams[: len(held)]:
            torch.cuda.current_stream().wait_stream(stream)

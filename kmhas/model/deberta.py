"""What DeBERTa's encoder needs to take packed rows: it has relative positions, and its own mask."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from kmhas.model.anatomy import overriding

DEBERTAS = ("deberta", "deberta-v2")


class PackedDeberta:
    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        # By width, as making them copies from the host, which a graph cannot.
        self._distances: dict[int, tuple[Tensor | None, int]] = {}

    @contextmanager
    def given(self, segments: Tensor) -> Iterator[None]:
        encoder, width = self._encoder, segments.shape[1]
        if width not in self._distances:
            self._distances[width] = _distances(encoder, width, segments.device)
        distances, reach = self._distances[width]
        together = segments[:, :, None] == segments[:, None, :]
        arguments = {"attention_mask": together, "relative_pos": distances}
        with ExitStack() as hooks:
            hooks.enter_context(overriding(encoder, arguments, positional=1))
            for layer in encoder.layer:
                if reach < getattr(layer.attention.self, "pos_ebd_size", 0):
                    hooks.enter_context(_within_reach(layer.attention.self, reach))
            yield


def _distances(encoder: Any, width: int, device: torch.device) -> tuple[Tensor | None, int]:
    """The bucketed distance of each pair in a row, and how many buckets that takes each way."""
    distances = encoder.get_rel_pos(torch.empty(1, width, 1))
    if distances is None:
        return None, 0
    return distances.to(device), int(distances.max()) + 1


@contextmanager
def _within_reach(attention: Any, reach: int) -> Iterator[None]:
    """Each layer would project and score all 512 distances, and a row has far fewer."""
    middle = attention.pos_ebd_size

    def cut(_: Any, args: Any, kwargs: Any) -> Any:
        near = kwargs["rel_embeddings"][middle - reach : middle + reach]
        return args, kwargs | {"rel_embeddings": near}

    attention.pos_ebd_size = reach
    try:
        with attention.register_forward_pre_hook(cut, with_kwargs=True):
            yield
    finally:
        attention.pos_ebd_size = middle

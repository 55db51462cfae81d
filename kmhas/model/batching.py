"""Token sequences, and the ways to lay some of them out as a batch."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

# Tokens in a batch to score: enough to keep a GPU busy, and few enough to stay in a CPU's cache.
TOKEN_BUDGETS = {"cuda": 16384, "cpu": 1024}
MANY_BATCHES = 32
FEW_SEQUENCES = 256  # so few have unlike lengths, and full batches of them would be much padding
# Up to this many token slots, which is a default batch at full width, a GPU waits for launches.
LAUNCH_BOUND_SLOTS = 40 * 128
# What one more forward and backward pass costs, in token slots.
PASS_COSTS = {"cuda": LAUNCH_BOUND_SLOTS, "cpu": 128}


@dataclass(frozen=True)
class Sequences:
    """Many token sequences, end to end in one array."""

    ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [sequences]

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> Self:
        ids = np.fromiter(chain.from_iterable(rows), dtype=np.int32)
        return cls(ids, np.fromiter(map(len, rows), dtype=np.int64))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [cls.from_lists([]), *parts]
        return cls(np.concat([p.ids for p in parts]), np.concat([p.lengths for p in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def positions(self) -> np.ndarray:
        """[tokens], each token's place within its own sequence."""
        return self.slots(np.zeros_like(self.lengths))

    def slots(self, offsets: np.ndarray) -> np.ndarray:
        """[tokens], where each token falls if the sequences are put down at `offsets`."""
        return np.repeat(offsets - self.starts, self.lengths) + np.arange(self.lengths.sum())

    def indices(self, chosen: np.ndarray) -> Self:
        """The chosen sequences, with each token's index in `ids` in place of its id."""
        taken = type(self)(self.ids[:0], self.lengths[chosen])
        return type(self)(taken.slots(self.starts[chosen]), taken.lengths)

    def take(self, chosen: np.ndarray) -> Self:
        indices = self.indices(chosen)
        return type(self)(self.ids[indices.ids], indices.lengths)


class Layout(NamedTuple):
    tokens: np.ndarray  # [rows, width]
    positions: np.ndarray  # [rows, width], restarting with each sequence
    segments: np.ndarray  # [rows, width], each sequence's number from 1, and 0 for padding
    offsets: np.ndarray  # [sequences], where each one starts in the flattened rows


def pad(sequences: Sequences, pad_id: int, least_width: int = 0) -> Layout:
    """One sequence a row."""
    rows, width = len(sequences), max(int(sequences.lengths.max()), least_width)
    return _lay_out(sequences, np.arange(rows) * width, rows, width, pad_id)


def pack(sequences: Sequences, pad_id: int, width_step: int, widths_tried: int = 1) -> Layout:
    """Several sequences a row, at whichever width leaves least padding.

    Widths are multiples of `width_step`, so that few different shapes occur.
    """
    narrowest = -(-int(sequences.lengths.max()) // width_step) * width_step
    widths = range(narrowest, narrowest + width_step * widths_tried, width_step)
    fits = (_best_fit(sequences.lengths, width) for width in widths)
    offsets, rows, width = min(fits, key=lambda fit: fit[1] * fit[2])
    return _lay_out(sequences, offsets, rows, width, pad_id)


def _best_fit(lengths: np.ndarray, width: int) -> tuple[np.ndarray, int, int]:
    """Put each sequence, longest first, in the fullest row that has room for it."""
    offsets, sizes = np.empty_like(lengths), lengths.tolist()
    rooms: list[tuple[int, int]] = []  # (free tokens, row), in order
    for index in np.argsort(-lengths, kind="stable").tolist():
        place = bisect.bisect_left(rooms, (sizes[index], 0))
        free, row = rooms.pop(place) if place < len(rooms) else (width, len(rooms))
        offsets[index] = (row + 1) * width - free
        bisect.insort(rooms, (free - sizes[index], row))
    return offsets, len(rooms), width


def _lay_out(sequences: Sequences, offsets: np.ndarray, rows: int, width: int, pad: int) -> Layout:
    tokens, positions, segments = grids = np.zeros((3, rows, width), dtype=np.int64)
    tokens[:] = pad
    numbers = np.repeat(np.arange(1, len(sequences) + 1), sequences.lengths)
    grids.reshape(3, -1)[:, sequences.slots(offsets)] = (
        sequences.ids,
        sequences.positions(),
        numbers,
    )
    return Layout(tokens, positions, segments, offsets)


def group_by_length(lengths: np.ndarray, pass_cost: int) -> list[np.ndarray]:
    """The groups, as indices, whose padded slots and passes cost least in all."""
    order = np.argsort(lengths, kind="stable")
    # For the first n in that order: their least cost, and where their last group starts.
    costs, starts = np.zeros((2, len(order) + 1), np.int64)
    for end, width in enumerate(lengths[order].tolist(), 1):
        options = costs[:end] + np.arange(end, 0, -1) * width + pass_cost
        starts[end] = options.argmin()
        costs[end] = options[starts[end]]
    groups, end = [], len(order)
    while end:
        groups.append(order[starts[end] : end])
        end = int(starts[end])
    return groups


def logits_by_length[T](
    sequences: Sequences,
    device: str,
    run: Callable[[Sequences], T],
    collect: Callable[[list[T]], np.ndarray],
) -> np.ndarray:
    """`run` batches of like length, `collect` the results, and put them in the order given."""
    lengths = sequences.lengths
    groups = [np.argsort(-lengths, kind="stable")]
    if device == "cpu" and 1 < len(lengths) <= FEW_SEQUENCES:
        groups = [group[::-1] for group in group_by_length(lengths, PASS_COSTS[device] // 2)]
    parts: list[T] = []
    for order in groups:
        start = 0
        while start < len(order):
            count = max(1, TOKEN_BUDGETS[device] // int(lengths[order[start]]))
            chosen = order[start : start + count]
            # Fill the last one up: each new shape's kernels are cached.
            if len(groups) == 1 and len(parts) >= MANY_BATCHES:
                chosen = np.resize(chosen, count)
            parts.append(run(sequences.take(chosen)))
            start += count
    return collect(parts)[np.argsort(np.concat(groups))]


def equal_length_batches(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Batches for a CPU that need no padding, as indices."""
    order = np.argsort(-lengths, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        count = -(-lengths[alike].sum() // TOKEN_BUDGETS["cpu"])
        yield from np.array_split(alike, min(count, len(alike)))


def shuffled_batches(rows: int, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """A function of the seed and the epoch alone, so a resumed run needs no sampler state."""
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    return np.split(order, range(batch_size, rows, batch_size))

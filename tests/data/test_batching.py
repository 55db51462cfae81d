import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kmhas.model.batching import Sequences, logits_by_length, pack, pad, shuffled_batches

ROWS = st.lists(st.lists(st.integers(1, 999), min_size=1, max_size=150), min_size=1, max_size=40)


@given(ROWS, st.sampled_from([None, 8, 128]))
def test_a_layout_holds_each_sequence_whole_and_apart(rows, width_step):
    sequences = Sequences.from_lists(rows)
    layout = pack(sequences, 0, width_step, 3) if width_step else pad(sequences, 0)
    width = layout.tokens.shape[1]
    assert width % (width_step or 1) == 0
    assert (
        np.count_nonzero(layout.segments) == np.count_nonzero(layout.tokens) == len(sequences.ids)
    )
    for number, (row, first) in enumerate(zip(rows, layout.offsets, strict=True), 1):
        place = first // width, slice(first % width, first % width + len(row))
        assert layout.tokens[place].tolist() == row
        assert layout.positions[place].tolist() == list(range(len(row)))
        assert set(layout.segments[place]) == {number}


@given(ROWS)
def test_scoring_by_length_keeps_the_order(rows):
    offsets = logits_by_length(
        Sequences.from_lists(rows), "cpu", lambda b: b.ids[b.starts], np.concat
    )
    assert offsets.tolist() == [row[0] for row in rows]


def test_filling_the_last_of_many_batches_adds_no_rows():
    sequences = Sequences.from_lists([[number] * 100 for number in range(505)])
    offsets = logits_by_length(sequences, "cpu", lambda batch: batch.ids[batch.starts], np.concat)
    assert offsets.tolist() == list(range(505))


def test_each_epoch_has_every_row_once_in_its_own_order():
    first, second = (shuffled_batches(70, 32, seed=0, epoch=epoch) for epoch in (0, 1))
    assert list(map(len, first)) == [32, 32, 6]
    assert sorted(np.concat(first)) == list(range(70)) and (first[0] != second[0]).any()

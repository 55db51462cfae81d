from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MultiLabelBinarizer

from kmhas.corpora.cutting import cut_fold, fraction_of
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.labels.mapping import SHARED_TARGETS, TARGETS, shared_maps
from kmhas.labels.space import BINARY, KMHAS, TERNARY, UNSMILE, LabelSpace


def split_of(texts, classes):
    numbered = [{"row": str(row)} for row in range(len(texts))]
    return Split.of(texts, [(own,) for own in classes], numbered)


def rows_of(split):
    return [int(columns["row"]) for columns in split.other_columns]


@given(st.lists(st.integers(0, 40), max_size=60), st.integers(2, 5), st.integers(0, 9))
def test_folds_test_each_row_once_with_repeats_on_one_side(numbers, folds, seed):
    numbers = [*range(10), *numbers]
    pool = split_of(list(map(str, numbers)), [number % 3 for number in numbers])
    cuts = [cut_fold(pool, folds, fold, seed) for fold in range(folds)]
    assert sorted(row for cut in cuts for row in rows_of(cut["test"])) == rows_of(pool)
    for cut in cuts:
        assert sorted(rows_of(cut["train"]) + rows_of(cut["test"])) == rows_of(pool)
        assert set(cut["train"].texts).isdisjoint(cut["test"].texts)


CLASSES = np.random.default_rng(0).choice(3, 203, p=[0.8, 0.15, 0.05])
POOL = split_of(list(map(str, range(203))), CLASSES.tolist())


def test_folds_are_as_even_as_scikit_learn_s():
    ours = [np.bincount(CLASSES[rows_of(cut_fold(POOL, 5, fold, 0)["test"])]) for fold in range(5)]
    theirs = [np.bincount(CLASSES[test]) for _, test in StratifiedKFold(5).split(CLASSES, CLASSES)]
    assert np.sort(ours, axis=0).tolist() == np.sort(theirs, axis=0).tolist()


@given(st.floats(0.05, 1), st.floats(0.05, 1), st.integers(0, 9))
def test_fractions_are_nested_and_stratified(one, other, seed):
    small, large = (fraction_of(POOL, share, seed) for share in sorted((one, other)))
    assert set(small.texts) <= set(large.texts)
    for labels, count in Counter(POOL.labels).items():
        assert abs(small.labels.count(labels) - min(one, other) * count) <= 1


@pytest.mark.parametrize(
    ("spaces", "shared"),
    [
        ((KMHAS, KMHAS), KMHAS),
        ((KMHAS, UNSMILE), SHARED_TARGETS),
        ((KMHAS, TERNARY), TERNARY),
        ((UNSMILE, TERNARY, KMHAS), TERNARY),
        ((KMHAS, LabelSpace(("ok", "spam", "abuse"), False, "ok")), BINARY),
    ],
)
def test_spaces_meet_at_the_finest_level_that_they_share(spaces, shared):
    assert {label_map.target for label_map in shared_maps(spaces)} == {shared}


def test_spaces_with_nothing_in_common_are_refused():
    with pytest.raises(KmhasError, match="label_map"):
        shared_maps([KMHAS, LabelSpace(("sports", "politics"), False)])


@given(st.lists(st.sets(st.sampled_from(KMHAS.names[:8])), min_size=1, max_size=9))
def test_mapped_rows_equal_mapping_each_name(rows):
    rows = [row or {"not_hate_speech"} for row in rows]
    by_name = [{target for target, own in TARGETS.items() if row & set(own)} for row in rows]
    ours = shared_maps([KMHAS, UNSMILE])[0].indicators(
        MultiLabelBinarizer(classes=KMHAS.names).fit_transform(rows) > 0
    )
    assert (ours == MultiLabelBinarizer(classes=list(TARGETS)).fit_transform(by_name)).all()

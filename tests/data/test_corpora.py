"""The published corpora, label spaces and splits."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmhas.corpora.cutting import cut_missing, limit
from kmhas.corpora.lineage import Lineage
from kmhas.corpora.loading import load_corpus
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.inference.disguises import DISGUISES, disguise_all
from kmhas.labels.mapping import map_onto, space_for_head
from kmhas.labels.space import BINARY, KMHAS, TERNARY
from kmhas.tables.text import prepare
from tests.standins import data_config


def published(real, name, folder=None, **settings):
    config = data_config(name, path=str(real / "data" / (folder or name)), **settings)
    return load_corpus(config)


def totals(corpus):
    counts = sum(corpus.gold(split, corpus.space).sum(axis=0) for split in corpus.splits)
    return dict(zip(corpus.space.names, counts.tolist(), strict=True))


def test_the_sample_covers_every_label_in_every_split():
    corpus = load_corpus(data_config("sample"))
    assert all(corpus.gold(split, KMHAS).any(axis=0).all() for split in corpus.splits)
    assert corpus.describe(corpus.lineage_after_training()).shared_with_train == {
        "valid": 0,
        "test": 0,
    }


def test_kmhas_loses_the_quotes_that_leak_its_labels(real):
    plain, quoted = (published(real, "kmhas", "kmhas-lite", keep_quotes=k) for k in (False, True))
    assert plain.sizes == quoted.sizes == {"train": 8776, "valid": 2000, "test": 10000}
    assert (plain.texts("valid")[1], quoted.texts("valid")[1]) == (
        "1. 8넘의 문재앙",
        '"1. 8넘의 문재앙"',
    )
    assert Counter(plain.gold("test", KMHAS).sum(axis=1)) == {1: 8731, 2: 1123, 3: 134, 4: 12}
    assert not any(file.official for file in plain.files)


def test_beep_s_targets_agree_with_each_other(real):
    hate, bias, gender, biased = (
        totals(published(real, "beep", target=t)) for t in ("hate", "bias", "gender", "biased")
    )
    assert sum(hate.values()) == 7896 + 471
    assert (
        gender["gender"] == bias["gender"] and biased["biased"] == bias["gender"] + bias["others"]
    )
    assert (
        published(real, "beep", target="hate", gold_bias=True).texts("test")[1]
        == "none: 지현우 나쁜놈"
    )


def test_otam_s_zero_is_offensive_and_its_repeats_stay_on_one_side(real):
    corpus = published(real, "otam")
    assert totals(corpus) == {"normal": 3148, "offensive": 3102}
    assert set(corpus.texts("train")).isdisjoint(corpus.texts("valid") + corpus.texts("test"))
    assert corpus.sizes["test"] == pytest.approx(625, abs=10)


def test_unsmile_has_ten_labels_and_tests_on_its_dev_file(real):
    corpus = published(real, "unsmile")
    assert len(corpus.space) == 10 and corpus.sizes["test"] == 3737
    assert all(file.official for file in corpus.files)
    assert "non-commercial" in corpus.licence


def test_kmhas_maps_onto_two_and_three_classes():
    gold = KMHAS.indicators([[8], [3], [0, 3], [5]])
    assert TERNARY.named(map_onto(KMHAS, TERNARY).indicators(gold)) == [
        ["none"],
        ["offensive"],
        ["hate"],
        ["hate"],
    ]
    assert map_onto(KMHAS, BINARY).indicators(gold).argmax(axis=1).tolist() == [0, 1, 1, 1]


def test_a_head_that_does_not_fit_is_refused_with_those_that_do():
    with pytest.raises(KmhasError, match=r"use head=ternary, head=multiclass$"):
        space_for_head(TERNARY, "multilabel")
    assert map_onto(TERNARY, KMHAS) is None


@given(st.lists(st.integers(0, 400), min_size=100, max_size=500), st.integers(0, 99))
def test_cut_splits_keep_every_row_separate_repeats_and_are_stratified(numbers, seed):
    numbers = [*numbers, *range(30)]
    rows = Split.of([str(n) for n in numbers], [(n % 3,) for n in numbers])
    splits, again = (cut_missing({"train": rows}, seed, Lineage(), "files") for _ in range(2))
    assert splits["test"].texts == again["test"].texts
    assert sorted(text for split in splits.values() for text in split.texts) == sorted(rows.texts)
    assert sum(len(set(split.texts)) for split in splits.values()) == len(set(numbers))
    for label in range(3):
        held = {text for text in splits["test"].texts if int(text) % 3 == label}
        assert abs(len(held) - len({n for n in numbers if n % 3 == label}) / 10) < 2


def test_a_limit_takes_the_first_rows_unless_they_are_sorted_by_label():
    texts = list("abcdef")
    assert limit(Split.of(texts, [(0,), (1,)] * 3), 2).texts == ["a", "b"]
    assert limit(Split.of(texts, [(0,)] * 3 + [(1,)] * 3), 2).texts == ["a", "f"]


def test_cleaning_is_the_paper_s():
    raw = "봐라 https://example.com/a?b=1 ㅋㅋㅋㅋ!!! \u110f\u110fBTS😀"
    assert prepare(raw, cleaning=True) == "봐라 ㅋㅋ!! BTS😀"
    assert prepare(raw, cleaning=False) == raw


def test_composing_joins_jamo_and_leaves_hanja():
    assert prepare("\u1112\u1161\u11ab \uf90a", cleaning=False) == "한 \uf90a"


@pytest.mark.parametrize("name", DISGUISES)
def test_disguises_are_seeded_and_change_most_comments(name):
    texts = load_corpus(data_config("sample")).texts("test")
    rewritten = disguise_all(texts, name)
    assert rewritten == disguise_all(texts, name)
    assert np.mean([a != b for a, b in zip(texts, rewritten, strict=True)]) > 0.8


def test_every_syllable_can_be_split():
    syllables = [chr(code) * 2 for code in range(ord("가"), ord("힣") + 1)]
    assert "ㅎㅏㄴ" in "".join(disguise_all(["한한"] * 9, "split syllables"))
    changed = [text for text in disguise_all(syllables, "split syllables") if len(text) > 2]
    assert len(changed) == pytest.approx(len(syllables) / 2, rel=0.05)
    assert all(re.fullmatch("[가-힣]?[ㄱ-ㅎ][ㅏ-ㅣ][ㄱ-ㅎ]?[가-힣]?", text) for text in changed)

"""The bundled harmless lines, and the probes that must stay apart from them."""

import csv
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from kmhas.corpora.loading import load_corpus
from kmhas.corpora.published import SAMPLE_FOLDER
from kmhas.labels.space import BINARY, LabelSpace
from kmhas.model.packed import PackedNetwork
from kmhas.training.teacher.harmless_lines import FOLDER, choose_lines
from tests.standins import data_config, report_of, train

with (SAMPLE_FOLDER.parent / "probes.tsv").open(encoding="utf-8") as file:
    PROBES = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.fixture(scope="module")
def sample():
    corpus = load_corpus(data_config("sample"))
    return corpus.texts("train"), corpus.space.harmful(corpus.gold("train", corpus.space))


def chosen(texts, harmful, space=BINARY):
    return choose_lines(texts, np.stack([~harmful, harmful], axis=1), space)


def test_no_probe_shares_five_words_in_a_row_with_a_line():
    def runs(texts):
        return {
            tuple(words[at : at + 5])
            for words in map(str.split, texts)
            for at in range(len(words) - 4)
        }

    lines = chain.from_iterable(f.read_text("utf-8").splitlines() for f in FOLDER.glob("*.txt"))
    ours, probes = runs(lines), runs(row["text"] for row in PROBES)
    assert len(ours) > 5000 and len(probes) > 800 and not ours & probes


def test_the_report_names_the_lines(run):
    assert any("model-written harmless lines" in note for note in report_of(run)["notes"])


def test_none_are_added_to_another_language_or_without_a_harmless_label(sample):
    assert sum(map(len, chosen(*sample).values())) > 1400
    assert not chosen(["good day", "you idiot"] * 9, np.array([False, True] * 9))
    assert not chosen(*sample, LabelSpace(("sports", "politics"), multilabel=False))


def test_the_user_s_labels_win(sample):
    def on_the_president(lines):
        return [
            line
            for kind, own in lines.items()
            for line in own
            if kind != "counter-speech" and " 대통령" in line
        ]

    texts, harmful = sample
    assert on_the_president(chosen(texts, harmful))
    banning = [*texts, *(f"대통령 {text}" for text in texts[::10])]
    assert not on_the_president(chosen(banning, np.append(harmful, [True] * len(texts[::10]))))

    quotes = [row["text"] for row in PROBES if row["kind"] == "quotes a slur"]
    assert chosen(texts, harmful)["counter-speech"]
    assert "counter-speech" not in chosen(
        [*texts, *quotes], np.append(harmful, [True] * len(quotes))
    )


@pytest.mark.parametrize(
    "recipe",
    [
        ("recipe=paper",),
        ("recipe.teacher_phrases=0",),
        ("recipe.teacher_phrases=0", "recipe.teacher_evidence=0"),
    ],
)
def test_the_lines_are_learned_with_or_without_the_teacher(encoder, recipe, monkeypatch):
    sizes, lay_out = [], PackedNetwork.pack
    monkeypatch.setattr(
        PackedNetwork, "pack", lambda s, own: sizes.append(len(own)) or lay_out(s, own)
    )
    report = train(encoder, Path("run"), *recipe, "recipe.harmless_share=0.5", "data.limit=64")
    assert sizes[-4:] == [32 + 4] * 4 and any("harmless lines" in note for note in report["notes"])

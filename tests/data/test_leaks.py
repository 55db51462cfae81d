"""No row is both learned and scored, and no label turns round, whichever way the rows come in."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmhas
from kmhas import KmhasError
from kmhas.arguments import configure
from kmhas.corpora.loading import load_corpus
from kmhas.corpora.split import Split
from kmhas.runs.lineage import read_lineage
from tests.standins import data_config, predictions_of
from tests.test_api import QUICK

EXACT = {"device": "cpu", "precision": "fp32"}


def rows(numbers, names=("none", "abuse"), mark=" "):
    numbers = list(numbers)
    texts = [f"사람{mark}{n} {('좋다', '바보')[n % 2]}" for n in numbers]
    return pd.DataFrame({"text": texts, "label": [names[n % 2] for n in numbers]})


def saved(name, frame):
    frame.to_csv(name, index=False)
    return name


def corpus_of(**settings):
    config, _, tables, _ = configure(**settings)
    return load_corpus(config.data, tables)


def folded(corpus, split):
    return {" ".join(text.replace("\u200b", "").split()) for text in corpus.texts(split)}


@given(
    st.sets(st.integers(0, 70), min_size=1), st.sets(st.integers(0, 70), min_size=1, max_size=30)
)
def test_the_splits_share_no_comment_and_test_stays_whole(valid, test):
    corpus = corpus_of(
        data=rows(range(40, 140)), valid=rows(valid), test=rows(test, mark=" \u200b ")
    )
    train, valid_texts, test_texts = (folded(corpus, name) for name in corpus.sizes)
    assert not (train & valid_texts or train & test_texts or valid_texts & test_texts)
    assert corpus.sizes["test"] == len(test) and corpus.sizes["valid"]
    held_out = len((valid | test) & set(range(40, 140)))
    assert corpus.skipped["training rows also in valid or test"] == held_out


def test_a_training_file_that_is_all_held_out_is_refused():
    with pytest.raises(KmhasError, match="every training row is also in valid or test"):
        corpus_of(data=saved("a.csv", rows(range(50))), test="a.csv")


def test_a_published_corpus_keeps_its_official_splits(real):
    corpus = load_corpus(data_config("kmhas", path=str(real / "data/kmhas-lite")))
    assert corpus.split("test").also_in([corpus.split("train")]).sum() >= 17
    assert corpus.sizes == {"train": 8776, "valid": 2000, "test": 10000}


def test_a_run_that_began_with_shared_rows_is_still_recognised_and_then_scored_fairly(
    encoder, monkeypatch
):
    files = {"data": saved("a.csv", rows(range(80))), "test": saved("b.csv", rows(range(70, 100)))}
    with monkeypatch.context() as patch:
        patch.setattr("kmhas.corpora.loading.held_apart", lambda corpus: corpus)
        earlier = kmhas.train(encoder=encoder, run_dir="run", **files, **QUICK).report
    assert kmhas.train(encoder=encoder, run_dir="run", **files, **QUICK).report == earlier
    (row,) = kmhas.compare("run", output="tables")
    assert "trained on scored rows" in row["model"] and not row["best"]
    learned = earlier.provenance.data.shared_with_train["test"]
    assert learned and kmhas.evaluate("run").report.scores.rows == 30 - learned


@pytest.mark.parametrize("source", ["files", "frame"])
def test_every_copy_of_a_model_knows_its_training_rows(encoder, source):
    first, second = rows(range(60)), rows(range(60, 120))
    files = [saved("a.csv", first), saved("b.csv", second)]
    data = files if source == "files" else pd.concat([first, second])
    run = kmhas.train(data, encoder, **QUICK)
    unlearned = int((~read_lineage(run.model.folder).trained_on(Split.of(second.text))).sum())
    assert 0 < unlearned < 30
    copy = kmhas.export(run, output="export")
    for output in ("tuned", "tuned again"):
        copy = kmhas.tune(copy, "b.csv", wanted_recall=0.9, output=output)
        assert f" on {unlearned} rows" in (copy / "README.md").read_text("utf-8")
    moved = shutil.copytree(run.model.folder, "moved")
    for checkpoint in (copy, moved):
        assert kmhas.evaluate(checkpoint, second).report.scores.rows == unlearned
    again = kmhas.train(rows(range(200, 260)), copy, test=second, **QUICK)
    assert again.report.scores.rows == unlearned
    with np.load("export/lineage.npz") as hashes:
        assert hashes["trained"].max() < 2**40
    assert "anyone who has or guesses" in Path("export/README.md").read_text("utf-8")

    kmhas.export(run, output="export", lineage=False, overwrite=True)
    assert "lineage" not in Path("export/README.md").read_text("utf-8") + str(
        [*Path("export").iterdir()]
    )
    if source == "files":
        with pytest.raises(KmhasError, match="trained on this file"):
            kmhas.tune("export", "b.csv", wanted_recall=0.9, output="blind")


def test_a_model_of_two_corpora_keeps_the_cut_splits_of_each(encoder):
    own = saved("a.csv", rows(range(100)))
    run = kmhas.train(["files", "sample"], encoder, **{"data.train": own}, **QUICK)
    tested = [row["text"] for row in predictions_of(run.folder) if row["corpus"] == "files"]
    alone = kmhas.evaluate(run, "files", **{"data.train": own, "split_seed": 3})
    assert [row["text"] for row in predictions_of(alone.folder)] == tested


@pytest.fixture(scope="module")
def zero_harmless(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero")
    run = kmhas.train(rows(range(200), "01"), encoder, run_dir=folder, **QUICK | {"epochs": 8})
    assert run.report.rule.space.clean == "0" and run.report.metrics["f1_macro"] == 1
    return run


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        ("01", {}),
        ("10", {"clean_label": "1"}),
        (("0", "악플"), {}),
        (("정상", "1"), {}),
        (("x", "1"), {"clean_label": "x"}),
    ],
)
def test_harmless_meets_harmless_whatever_its_name(zero_harmless, names, settings):
    new = rows(range(200, 260), names)
    report = kmhas.evaluate(zero_harmless, new, **settings, **EXACT).report
    assert report.metrics["f1_macro"] == report.scores.any_harm.recall == 1
    tuned = kmhas.load(kmhas.tune(zero_harmless, new, wanted_precision=1, output="out", **settings))
    assert [said.flagged for said in tuned.predict(new[:2])] == [False, True]
    assert tuned.predict(new.text[0]).labels == ["0"]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_rows_that_seem_the_other_way_round_are_refused(zero_harmless, encoder, form):
    straight, turned = rows(range(200, 260), "01"), rows(range(300, 360), "10")
    turned["text"] = turned.text.str.normalize(form)
    files = [saved("a.csv", straight), saved("b.csv", turned)]
    for call in (
        lambda: kmhas.evaluate(zero_harmless, turned),
        lambda: kmhas.evaluate(zero_harmless, turned, label_map=["0:none", "1:abuse"]),
        lambda: kmhas.evaluate(zero_harmless, files),
        lambda: kmhas.train(files, encoder),
        lambda: kmhas.train(straight, encoder, valid=turned),
        lambda: kmhas.train(turned, zero_harmless),
    ):
        with pytest.raises(KmhasError, match=r"'1' in .*data\.clean_label"):
            call()


def test_a_head_is_not_kept_for_labels_that_are_the_other_way_round(zero_harmless, capsys):
    kmhas.train(rows(range(200, 260), "10"), zero_harmless, clean_label="1", **QUICK)
    assert "a new one is learned" in capsys.readouterr().err


def test_minus_one_beside_a_single_class_is_refused(zero_harmless):
    signed = rows(range(200, 260), ("1", "-1"))
    with pytest.raises(KmhasError, match="-1 could be a class"):
        kmhas.evaluate(zero_harmless, signed)
    settings = {"label_names": ["-1", "1"], "clean_label": "1"}
    assert kmhas.evaluate(zero_harmless, signed, **settings).report.metrics["f1_macro"] == 1


def test_scoring_the_rows_that_a_model_was_tuned_on_is_named(zero_harmless):
    new = rows(range(200, 260), "01")
    tuned = kmhas.tune(zero_harmless, new[:20], wanted_recall=0.9, output="tuned")
    assert "fitted on 20 of these rows" in kmhas.evaluate(tuned, new).report.notes[0]


def test_a_mistyped_label_beside_the_model_s_own_is_still_refused(zero_harmless):
    with pytest.raises(KmhasError, match="unknown label '11'"):
        kmhas.evaluate(
            zero_harmless, pd.concat([rows(range(200, 210), "01"), rows([1], ("0", "11"))])
        )

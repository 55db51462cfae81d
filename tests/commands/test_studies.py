"""Each study, from its command to its table."""

import csv
import statistics
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from sklearn.metrics import accuracy_score, f1_score

from kmhas.corpora.loading import load_corpus
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.labels.space import TERNARY
from kmhas.runs.folds import check_fold_is_unseen
from tests.commands.test_sweeps import sweep_arguments, table_of
from tests.standins import (
    data_config,
    kmhas,
    predictions_of,
    refusal,
    report_of,
    train,
    train_arguments,
)

FILE = ("data=files", "data.train=rows.csv", "data.labels=label")
QUICK = ("train.epochs=1", "train.device=cpu", "train.precision=fp32")


@pytest.fixture(autouse=True)
def rows():
    """The sample's training rows in three classes, with a column to slice by."""
    corpus = load_corpus(data_config("sample", limit=150))
    pairs = zip(corpus.texts("train"), TERNARY.named(corpus.gold("train", TERNARY)), strict=True)
    rows = [
        [f"{text}!", label, f"board {number % 2}"] for number, (text, (label,)) in enumerate(pairs)
    ]
    with Path("rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["text", "label", "게시판"], *rows])
    return rows


def classes(predictions):
    return ([row[key][0] for row in predictions] for key in ("gold", "predicted"))


def test_folds_are_pooled(encoder, rows):
    kmhas(*sweep_arguments(encoder, *FILE, "data.limit=null", "data.folds=3", "data.fold=0,1,2"))
    pooled = [row for run in Path("훑기").glob("*/") for row in predictions_of(run)]
    assert sorted(row["text"] for row in pooled) == sorted(text for text, *_ in rows)
    (result,) = table_of(Path("훑기"))
    assert "3 folds pooled" in result["task"]
    assert float(result["f1_macro"]) == pytest.approx(f1_score(*classes(pooled), average="macro"))


def test_each_pipeline_s_folds_are_pooled_with_no_other_s(encoder):
    source = ("encoder=auto", f"encoder.source={encoder}")
    Path("more.txt").write_text("오늘 날씨 좋네요\n", "utf-8")
    for fold in range(2):
        data = ("data=sample", "data.limit=40", "data.folds=2", f"data.fold={fold}", *QUICK)
        kmhas("adapt", *source, *data, f"run_dir=adapted{fold}")
        train(Path(f"adapted{fold}").absolute(), Path(f"all/teacher{fold}"), *data)
        distill = ("distill", f"checkpoint=all/teacher{fold}", "layers=1", *QUICK)
        kmhas(*distill, "unlabelled=more.txt", f"run_dir=all/student{fold}")
    # These have the same settings as fold 1's, but another start.
    train(encoder, Path("all/plain"), *data)
    kmhas(*distill, "run_dir=all/plain-student")
    kmhas("compare", "runs=all")
    found = {(row["task"].rpartition(", ")[2], row["model"]) for row in table_of(Path("all"))}
    tasks = "2 folds pooled", "1 of 2 folds pooled"
    assert found == set(product(tasks, ("auto", "auto-distilled")))


@pytest.mark.parametrize("data", [("data=sample",), FILE])
def test_a_student_is_not_tested_on_a_fold_that_its_teacher_learned(encoder, data):
    train(encoder, Path("run"), *data, "data.folds=2", "data.fold=0", *QUICK)
    for change in (["data.fold=1"], [*data, "data.folds=2", "data.fold=0", "data.split_seed=7"]):
        assert "that the teacher was trained on" in refusal("distill", "checkpoint=run", *change)
    for lineage in Path("run").rglob("lineage.npz"):
        lineage.unlink()
    other = (*data, "data.folds=2", "data.fold=1")
    assert "another fold" in refusal("distill", "checkpoint=run", *other)
    assert "another fold" in refusal(*train_arguments(Path("run"), Path("again"), *other))


def test_a_teacher_of_other_rows_may_share_a_comment_with_a_fold(encoder, rows):
    others = [f"사람 {n} {label},{label}" for n in range(10) for label in TERNARY.names]
    tested = load_corpus(data_config("files", train="rows.csv", labels=["label"], folds=2, fold=0))
    shared = f'"{tested.texts("test")[0]}",none'
    Path("learned.csv").write_text("\n".join(["text,label", *others, shared]), "utf-8")
    train(encoder, Path("run"), "data=files", "data.train=learned.csv", *QUICK)
    fold = (*FILE, "data.folds=2", "data.fold=0")
    kmhas("distill", "checkpoint=run", "layers=1", *fold, *QUICK, "run_dir=student")
    assert len(predictions_of(Path("student"))) == tested.sizes["test"] - 1


def test_a_published_fold_may_have_no_learned_row_but_its_own_look_alikes():
    corpus = load_corpus(data_config("sample", folds=2, fold=0))
    train_rows = Split.join([corpus.split("train"), corpus.split("test").take([0])])
    shared = corpus.with_splits({"train": train_rows})
    lineage = shared.lineage_after_training()
    check_fold_is_unseen(replace(shared, lineage=lineage), "it")
    with pytest.raises(KmhasError, match="make one for each fold"):
        check_fold_is_unseen(replace(corpus, lineage=lineage), "it")


def test_a_curve_and_a_matrix_average_over_seeds(encoder):
    kmhas(*sweep_arguments(encoder, "data.train_fraction=0.5,1", "seed=1,2"))
    assert "against data.train_fraction" in Path("훑기/comparison.html").read_text("utf-8")
    names = [row["model"] for row in table_of(Path("훑기"))]
    assert names == ["auto data.train_fraction=0.5", "auto data.train_fraction=1.0"]

    models = ",".join(map(str, sorted(Path("훑기").glob("*0.5*/"))))
    kmhas("evaluate", "-m", f"checkpoint={models}", "data=sample", "split=valid,test", "run_dir=m")
    reports = [report_of(run) for run in Path("m").glob("*/")]
    scores = [r["splits"]["test"]["metrics"]["f1_micro"] for r in reports if "test" in r["splits"]]
    (row,) = (row for row in table_of(Path("m")) if row["task"].endswith("test"))
    assert (row["seeds"], float(row["f1_micro"])) == ("2", statistics.mean(scores))
    assert "Train against test" in Path("m/comparison.md").read_text("utf-8")


def test_nine_labels_meet_three_classes_and_each_slice_is_scored(run, rows):
    kmhas(
        "evaluate",
        f"checkpoint={run}",
        "data=files",
        "data.test=rows.csv",
        "data.labels=label",
        "by=게시판",
        "run_dir=e",
    )
    report, predictions = report_of(Path("e")), predictions_of(Path("e"))
    assert any("profanity as offensive" in note for note in report["notes"])
    assert report["provenance"]["data"]["shared_with_train"]["test"] == 0
    assert [row["게시판"] for row in predictions] == [board for *_, board in rows]
    for value, part in report["slices"]["게시판"].items():
        accuracy = accuracy_score(*classes([row for row in predictions if row["게시판"] == value]))
        low, high = part["intervals"]["exact_match"]
        assert part["metrics"]["exact_match"] == accuracy and low < accuracy < high
    assert "not a column" in refusal("evaluate", f"checkpoint={run}", "by=게시판")


def test_the_user_s_own_mapping(run):
    settings = ("data=files", "data.test=rows.csv", "data.labels=label", "run_dir=e")
    kmhas("evaluate", f"checkpoint={run}", *settings, "data.label_map=[offensive:none]")
    assert {row["gold"][0] for row in predictions_of(Path("e"))} == {
        "hate_speech",
        "not_hate_speech",
    }
    assert "no label here" in refusal("evaluate", f"checkpoint={run}", "data.label_map=[rude:none]")


def test_several_corpora_train_together_and_none_on_another_s_test_rows(encoder):
    report = train(encoder, Path("run"), *FILE[1:], "data=[sample,files]")
    assert set(report["rule"]["space"]["names"]) == set(TERNARY.names)
    assert {row["corpus"] for row in predictions_of(Path("run"))} == {"sample", "files"}
    assert report["provenance"]["data"]["shared_with_train"] == {"valid": 0, "test": 0}
    kmhas("evaluate", "checkpoint=run", "precision=fp32", "by=corpus", "run_dir=again")
    assert predictions_of(Path("again")) == predictions_of(Path("run"))


@pytest.mark.parametrize("swap", [["hate:none", "none:hate"], ["none:hate", "hate:none"]])
def test_a_map_may_swap_labels(rows, swap):
    corpus = load_corpus(data_config("files", test="rows.csv", labels="label", label_map=swap))
    swapped = [[{"hate": "none", "none": "hate"}.get(label, label)] for _, label, _ in rows]
    assert corpus.space.named(corpus.gold("test", corpus.space)) == swapped


def test_a_harmless_label_can_be_named_after_training(encoder):
    Path("a.csv").write_text(
        "text,label\n" + "".join(f"글 {n},{'ab'[n % 2]}\n" for n in range(60)), "utf-8"
    )
    for folder, clean in {"runs/1": "a", "runs/2": "null"}.items():
        train(encoder, Path(folder), "data=files", "data.train=a.csv", f"data.clean_label={clean}")
    kmhas("compare", "runs=runs")
    assert len(table_of(Path("runs"))) == 2
    kmhas(
        "evaluate",
        "checkpoint=runs/2",
        "data=files",
        "data.test=a.csv",
        "data.clean_label=a",
        "run_dir=e",
    )
    assert report_of(Path("e"))["splits"]["test"]["any_harm"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.folds=5"], "go together"),
        (["data.folds=5", "data.fold=5"], "below 5"),
        ([*FILE, "data.test=rows.csv", "data.folds=2", "data.fold=0"], "no data.test"),
        (["data.train_fraction=0"], "over 0"),
        (["recipe.loss=dice"], "not one of"),
    ],
)
def test_what_makes_no_sense_is_refused_before_any_work(encoder, settings, message):
    assert message in refusal(*train_arguments(encoder, "run", *settings))
    assert not Path("run").exists()

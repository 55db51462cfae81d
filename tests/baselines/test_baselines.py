from pathlib import Path

import pytest
import torch

from kmhas.baselines.lexicon import lexcheck, term_match
from kmhas.baselines.neural import BiLstm, Cnn
from kmhas.config.training import METHODS
from tests.model.test_packed import random_sequences
from tests.standins import kmhas, predictions_of, report_of, spawn

LEARNED = [method for method in METHODS if method not in ("lexcheck", "term-match", "fasttext")]


@pytest.mark.parametrize("head", ["multilabel", "ternary"])
@pytest.mark.parametrize("method", LEARNED)
def test_each_learned_baseline_beats_the_majority_class(tmp_path, method, head):
    kmhas(
        "baseline",
        f"method={method}",
        f"head={head}",
        "data=sample",
        "train.epochs=5",
        f"run_dir={tmp_path}",
    )
    assert (
        report_of(tmp_path)["splits"]["test"]["metrics"]["roc_auc"] > 0.8
    )  # the frequencies give 0.65


def test_fasttext_learns_and_no_comment_can_add_a_label(tmp_path):
    pytest.importorskip("fasttext")
    rows = (f"{word} {n % 7} __label__9 {n},{word}\n" for n in range(600) for word in ("bad", "ok"))
    Path("a.csv").write_text("text,label\n" + "".join(rows))
    kmhas("baseline", "method=fasttext", "data=files", "data.train=a.csv", "run_dir=run")
    assert report_of(tmp_path / "run")["splits"]["test"]["metrics"]["exact_match"] == 1


def test_fasttext_starts_from_the_same_matrix_whatever_memory_held(tmp_path):
    pytest.importorskip("fasttext")
    for name, filling in (("a", "1"), ("b", "255")):  # glibc fills fresh memory with this byte
        arguments = ("baseline", "method=fasttext", "data=sample", f"run_dir={name}")
        assert spawn(*arguments, env={"MALLOC_PERTURB_": filling}).wait() == 0
    assert predictions_of(tmp_path / "a") == predictions_of(tmp_path / "b")


def test_a_baseline_obeys_the_settings_that_are_fitted_on_validation(capsys):
    common = ("baseline", "data=sample", "head=binary")
    kmhas(*common, "run_dir=plain", "train.epochs=3")
    assert "method=char-ngram does not use train.epochs" in capsys.readouterr().err
    kmhas(*common, "run_dir=calibrated", "recipe.calibrate=true")
    kmhas(*common, "run_dir=precise", "recipe.wanted_precision=0.99")
    plain, calibrated, precise = (
        report_of(Path(name))["splits"]["valid"] for name in ("plain", "calibrated", "precise")
    )
    assert calibrated["calibration_error"] < plain["calibration_error"]
    precision = [split["by_label"]["hate_speech"]["precision"] for split in (plain, precise)]
    assert precision[0] < 0.99 <= precision[1]


def test_lexcheck_takes_whole_words_phrases_and_near_spellings():
    texts = ["an Idiot!", "stupidd", "go away now", "go on away", "asset", ""]
    assert lexcheck(texts, ["idiot", "stupid", "go away", "ass"]).tolist() == [1, 1, 1, 0, 0, 0]


def test_term_matching_looks_inside_words():
    assert term_match(["이 멍청이가", "좋아요", "axb"], ["멍청", "a.b"]).tolist() == [1, 0, 0]


def test_a_lexicon_s_two_classes_are_never_compared_with_three(tmp_path, capsys):
    Path("terms.txt").write_text("젠장\n닥쳐\n", encoding="cp949")
    kmhas(
        "baseline",
        "-m",
        "method=term-match,nb-bow",
        "data=sample",
        "head=ternary",
        "lexicon=terms.txt",
        "run_dir=runs",
    )
    report = report_of(tmp_path / "runs/term-match_sample_seed42")
    assert report["splits"]["test"]["by_label"]["hate_speech"]["precision"] == 1
    assert "Do not compare" in report["notes"][-1]
    comparison = (tmp_path / "runs/comparison.md").read_text("utf-8")
    assert (
        "## sample (2 classes), test" in comparison and "## sample (3 classes), test" in comparison
    )


@pytest.mark.parametrize("build", [Cnn, BiLstm])
def test_padding_does_not_change_a_neural_baseline_s_logits(build):
    network, sequences = build(300, 3).eval(), random_sequences(4)

    def logits(rows):
        return network(*network.to_device(network.lay_out(sequences.take(rows))))

    torch.testing.assert_close(logits([0, 1, 2, 3]), torch.cat([logits([row]) for row in range(4)]))


def test_lexcheck_on_otam_is_set_beside_its_published_figure(real, tmp_path):
    kmhas(
        "baseline",
        "-m",
        "method=lexcheck",
        "data=otam",
        f"data.path={real}/data/otam",
        "run_dir=runs",
    )
    test = report_of(tmp_path / "runs/lexcheck_otam_seed42")["splits"]["test"]
    assert test["metrics"]["exact_match"] == pytest.approx(0.7795, abs=0.03)
    assert "lexcheck (published)" in (tmp_path / "runs/comparison.md").read_text("utf-8")

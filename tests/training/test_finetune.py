"""Whole runs on tiny encoders."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from kmhas.config import METRICS
from tests.standins import (
    kmhas,
    predictions_of,
    read_jsonl,
    refusal,
    report_of,
    scores_of,
    train,
    train_arguments,
    write_encoder,
)


def test_a_run_learns_and_writes_its_folder(run):
    report, predictions = report_of(run), predictions_of(run)
    files = {path.name for path in run.iterdir()} - {".lock"}
    assert files == {
        "config.yaml",
        "lineage.npz",
        "log.jsonl",
        "model",
        "predictions",
        "report.html",
        "report.json",
        "report.md",
    }
    test = report["splits"]["test"]
    assert tuple(test["metrics"]) == METRICS and test["metrics"]["f1_micro"] > 0.5
    assert (
        test["rows"] == len(predictions) == sum(p["rows"] for p in test["by_label_count"].values())
    )
    assert test["metrics"]["exact_match"] == np.mean(
        [p["gold"] == p["predicted"] for p in predictions]
    )
    assert all(
        ("not_hate_speech" in p["predicted"]) <= (len(p["predicted"]) == 1) for p in predictions
    )
    assert all(p["predicted"] for p in predictions)
    assert report["speed"]["ms_per_step"] > 0 and "no benchmark" in report["notes"][0]
    assert read_jsonl(run / "log.jsonl") == report["history"]


def test_plain_transformers_gives_the_saved_model_s_scores(run):
    tokenizer = AutoTokenizer.from_pretrained(run / "model")
    inputs = tokenizer([p["text"] for p in predictions_of(run)], padding=True, return_tensors="pt")
    logits = AutoModelForSequenceClassification.from_pretrained(run / "model")(**inputs).logits
    short = inputs["attention_mask"].sum(dim=1) <= 32
    torch.testing.assert_close(logits.sigmoid()[short], scores_of(run)[short], atol=1e-5, rtol=0)


def test_the_same_seed_gives_the_same_result_zero_included(encoder, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(encoder, tmp_path / name, f"seed={seed}", "data.limit=70", "train.precision=auto")
    assert (
        predictions_of(tmp_path / "a")
        == predictions_of(tmp_path / "b")
        != predictions_of(tmp_path / "c")
    )


def test_the_kept_epoch_is_the_best_one_and_is_what_is_saved(encoder, tmp_path):
    # At this rate the model gets worse after its best epoch.
    settings = (
        "recipe=paper",
        "recipe.keep=best",
        "train.select_by=roc_auc",
        "train.lr=0.1",
        "train.epochs=5",
    )
    report = train(encoder, tmp_path, *settings)
    scores = [entry["valid/roc_auc"] for entry in report["history"] if "epoch" in entry]
    assert report["epoch"] == np.argmax(scores) + 1 < 5
    assert report["splits"]["valid"]["metrics"]["roc_auc"] == pytest.approx(max(scores), abs=2e-3)


def test_the_paper_s_recipe_adds_no_tokens_and_keeps_the_last_epoch(encoder, tmp_path):
    report = train(encoder, tmp_path, "recipe=paper", "data.limit=40")
    assert report["epoch"] == 2 and report["rule"]["thresholds"] is None
    assert len(AutoTokenizer.from_pretrained(tmp_path / "model")) == len(
        AutoTokenizer.from_pretrained(encoder)
    )


@pytest.mark.parametrize(("head", "classes"), [("ternary", 3), ("binary", 2)])
def test_softmax_heads_on_the_padded_forward_pass(tmp_path, head, classes):
    train(
        write_encoder(tmp_path / "encoder", "distilbert"),
        tmp_path / "run",
        f"head={head}",
        "data.limit=70",
    )
    scores = scores_of(tmp_path / "run")
    assert scores.shape == (70, classes) and scores.sum(dim=1) == pytest.approx(1, abs=1e-5)


def test_a_non_finite_loss_stops_the_run_and_saves_no_model(encoder, tmp_path):
    assert "not finite" in refusal(*train_arguments(encoder, tmp_path, "train.lr=1e30"))
    assert not (tmp_path / "model").exists() and not (tmp_path / "report.json").exists()


def test_a_folder_of_other_files_is_not_overwritten(encoder, tmp_path):
    (tmp_path / "model").mkdir()
    assert "not from a kmhas run" in refusal(*train_arguments(encoder, tmp_path))


def test_tensorboard_gets_the_loss_and_the_scores(encoder, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    report = train(encoder, tmp_path, "train.trackers=[tensorboard]", "data.limit=40")
    logged = events.EventAccumulator(str(tmp_path / "kmhas")).Reload()
    losses = [entry["loss"] for entry in report["history"] if "loss" in entry]
    assert [event.value for event in logged.Scalars("loss")] == pytest.approx(losses)
    assert len(logged.Scalars("valid/f1_macro")) == 2


def test_beep_s_studies_end_in_reports(real, encoder, tmp_path):
    common = (
        "train",
        "encoder=auto",
        f"encoder.source={encoder}",
        f"data.path={real}/data/beep",
        "data.limit=80",
        "train.epochs=1",
    )
    kmhas(*common, "experiment=beep-two-step", "run_dir=two")
    assert list(report_of(tmp_path / "two")["splits"]["test"]["by_label"]) == [
        "gender",
        "others",
        "none",
    ]
    whole, kind = (report_of(tmp_path / folder) for folder in ("two", "two/steps/kind"))
    rows, skipped = (kind["provenance"]["data"][key] for key in ("rows", "skipped"))
    assert rows["test"] + skipped["test rows without bias"] == whole["splits"]["test"]["rows"]
    assert (
        "biased comments alone" in " ".join(kind["notes"]) and whole["provenance"]["format"] is None
    )
    submission = (tmp_path / "two/predictions/kaggle.csv").read_text("utf-8").splitlines()
    assert submission[0] == "comments,label" and {line[-1] for line in submission[1:]} <= set("012")

    kmhas(*common, "experiment=beep-gold-bias", "run_dir=gold")
    assert "gold bias labels" in (tmp_path / "gold/report.md").read_text("utf-8")
    assert "gold bias" in refusal("predict", "checkpoint=gold", "comment=안녕")

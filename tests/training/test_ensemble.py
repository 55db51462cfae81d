"""Distilling from several models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

import kmhas as api
from kmhas.corpora.loading import load_corpus
from kmhas.errors import KmhasError
from kmhas.model.encoders import load_classifier
from kmhas.model.heads import CrossEntropy
from kmhas.training.ensemble import Ensemble
from kmhas.training.objectives import DistillationLoss
from tests.standins import (
    CPU_WORLD,
    data_config,
    kmhas,
    predictions_of,
    refusal,
    report_of,
    tiny_config,
    train,
    write_encoder,
)

SHORT = ("data.limit=64", "train.epochs=1")
ON_CPU = ("train.device=cpu", "train.precision=fp32", "train.epochs=1")


def layers_of(run):
    return json.loads(Path(run, "model/config.json").read_bytes())["num_hidden_layers"]


def test_scores_are_averaged_by_label_name(run, encoder):
    corpus = load_corpus(data_config("sample"))
    first, texts = api.load(run, "cpu", "fp32"), corpus.texts("test")
    ngrams = 2 * Ensemble.load([str(run)], ngrams=True).scores(
        texts, corpus, CPU_WORLD
    ) - first.scores(texts)
    gold = corpus.gold("test", corpus.space)
    assert ngrams[gold].mean() > 0.4 > 0.1 > ngrams[~gold].mean()

    rows = [f"사람 {n} {word},{word}" for n in range(20) for word in ("b", "a", "none")]
    Path("a.csv").write_text("\n".join(["text,label", *rows]), "utf-8")
    for name, order in (("one", "[a:A,b:B,none:none]"), ("two", "[none:none,b:B,a:A]")):
        train(encoder, Path(name), "data=files", "data.train=a.csv", f"data.label_map={order}")
    one, two = (api.load(name, "cpu", "fp32") for name in ("one", "two"))
    wanted = (one.scores(texts) + two.scores(texts)[:, ::-1]) / 2
    assert Ensemble.load(["one", "two"], False).scores(texts, corpus, CPU_WORLD) == pytest.approx(
        wanted
    )
    assert "the same labels" in refusal("distill", f"checkpoint=[one,{run}]")


def test_the_n_grams_weigh_as_much_as_all_the_encoders(run, encoder):
    corpus = load_corpus(data_config("sample"))
    train(encoder, Path("other"), *SHORT)

    def scores(*teachers):
        ensemble = Ensemble.load([*map(str, teachers)], ngrams=True)
        return ensemble.scores(corpus.texts("test"), corpus, CPU_WORLD)

    assert scores(run, "other") == pytest.approx((scores(run) + scores("other")) / 2, abs=1e-6)


@pytest.mark.parametrize("multilabel", [True, False])
def test_a_student_is_pulled_to_the_logits_of_soft_targets_alone(multilabel):
    plain, wanted = CrossEntropy(multilabel), torch.tensor([[-7.0, 1.0, -5.0]])
    loss = DistillationLoss(plain, multilabel, 0.2)
    soft, hard = wanted.sigmoid() if multilabel else wanted.softmax(1), torch.eye(3)[1:2]
    off = wanted + torch.tensor([-3.0, 0.0, 3.0])
    assert loss(wanted, soft) == pytest.approx(plain(wanted, soft), abs=1e-6)
    extra = 0.2 * (6 if multilabel else 18)
    assert loss(off, soft) == pytest.approx(plain(off, soft) + extra, abs=1e-4)
    assert loss(off, hard) == plain(off, hard)
    assert loss(off, torch.tensor([[0.0, 1.0, 1e-9]])).isfinite()


def test_a_sweep_of_other_encoders_teaches_one_stock_model():
    for name in ("modernbert", "deberta-v2"):
        train(write_encoder(Path(name), name), Path("sweep", name), *SHORT)
    kmhas("distill", "checkpoint=sweep", "layers=all", "ngrams=true", "run_dir=all", *ON_CPU)
    report = report_of(Path("all"))
    assert "auto, auto, and character" in " ".join(report["notes"]) and report["cross_fitted"]
    assert report["identity"]["train.lr"] == 3e-3
    for first, second in (("modernbert", "deberta-v2"), ("deberta-v2", "modernbert")):
        teachers = [Path("sweep", first), Path("sweep", second)]
        small = api.distill(teachers, layers=1, epochs=1, device="cpu", run_dir=f"{first}-1")
        assert layers_of(small) == 1 and np.isfinite(small.model.scores("바보")).all()


def test_a_student_starts_from_an_adapted_encoder(run):
    source = write_encoder(Path("electra"), "electra")
    api.adapt("sample", source, epochs=1, device="cpu", run_dir="adapted")
    kmhas("distill", f"checkpoint={run}", "student=adapted", "layers=1", "run_dir=small", *ON_CPU)
    config = json.loads(Path("small/model/config.json").read_bytes())
    assert config["model_type"] == "electra" and config["hidden_dropout_prob"] == 0
    assert report_of(Path("small"))["provenance"]["data"]["shared_with_train"] == {
        "valid": 0,
        "test": 0,
    }


def test_no_row_is_scored_that_another_teacher_learned(run, encoder):
    for fold in range(2):
        train(
            encoder, Path("folds", str(fold)), "train.epochs=1", "data.folds=5", f"data.fold={fold}"
        )
    assert "another fold;" in refusal("distill", "checkpoint=folds", "layers=1")
    assert "other splits" in refusal("distill", f"checkpoint=[{run},folds/0]", "layers=1")


def test_a_student_in_a_sweep_s_folder_is_no_teacher_and_its_config_repeats_it(
    encoder, monkeypatch
):
    train(encoder, Path("sweep/one"), *SHORT)
    own = ("layers=all", "train.lr=2e-4", "train.max_length=16", f"student={encoder}")
    kmhas("distill", "checkpoint=sweep", *own, "run_dir=sweep/student", *ON_CPU)
    assert "command that made" in refusal("train", "-cn", "sweep/student/config.yaml")
    monkeypatch.chdir("sweep")
    kmhas("distill", "-cn", "student/config.yaml", "run_dir=again")
    assert predictions_of(Path("again")) == predictions_of(Path("student"))
    assert api.load("again").manifest.origin.settings["encoder.dropout"] == 0


def test_a_student_meets_its_recipe_s_precision_itself(encoder):
    train(encoder, Path("run"), *SHORT, "recipe.wanted_precision=0.5")
    student = api.distill("run", layers=1, epochs=1, device="cpu", run_dir="small")
    assert student.model.manifest.rule != api.load("run").manifest.rule


def test_a_student_s_faulty_loss_is_named(encoder):
    def loss(logits, targets):
        return (logits - targets).square().mean()

    quick = {"epochs": 1, "device": "cpu"}
    api.train("sample", encoder, loss=loss, limit=64, run_dir="run", **quick)
    with pytest.raises(KmhasError, match="must be finite"):
        api.distill("run", loss=lambda logits, _: logits * torch.nan, layers=1, **quick)


def test_a_switch_is_not_taken_for_a_dropout_rate():
    config = tiny_config("esm", vocab_size=99, pad_token_id=0, token_dropout=True, mask_token_id=4)
    AutoModelForSequenceClassification.from_config(config).save_pretrained("esm")
    config = load_classifier(Path("esm"), 0.0).config
    assert config.token_dropout is True and config.hidden_dropout_prob == 0

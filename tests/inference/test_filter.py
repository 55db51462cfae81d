"""From a run to a filter: tune, explain and distill."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.metrics import roc_auc_score

from kmhas import load
from kmhas.labels.space import KMHAS
from kmhas.model.encoders import load_encoder
from kmhas.model.pruning import cut_vocabulary
from kmhas.model.sources import locate
from kmhas.training.objectives import FocalLoss
from tests.model.test_encoders import SKT, WORDPIECE, stand_in
from tests.standins import (
    encoder_config,
    kmhas,
    predictions_of,
    read_jsonl,
    refusal,
    report_of,
    scores_of,
    train,
)

ON_CPU = ("train.device=cpu", "train.precision=fp32")


@pytest.fixture(scope="module")
def model(run):
    return load(run, "cpu", "fp32")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def any_harm(checkpoint):
    kmhas(
        "evaluate",
        f"checkpoint={checkpoint}",
        "split=valid",
        "precision=fp32",
        f"run_dir={checkpoint}-scored",
    )
    return report_of(Path(f"{checkpoint}-scored"))["splits"]["valid"]["any_harm"]


@pytest.mark.parametrize("goal", ["precision", "recall"])
def test_tuning_meets_its_goal_and_leaves_the_checkpoint_alone(run, goal):
    before = contents(run)
    kmhas("tune", f"checkpoint={run}", f"wanted_{goal}=0.95", "output=tuned")
    assert any_harm("tuned")[goal] >= 0.95 and contents(run) == before
    assert "<svg" in Path("tuned/tuning.html").read_text("utf-8")
    assert "exists" in refusal("tune", f"checkpoint={run}", f"wanted_{goal}=0.9", "output=tuned")


def test_a_binary_export_s_graph_follows_the_tuned_rule(encoder):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    train(encoder, Path("run"), "head=binary")
    kmhas("export", "checkpoint=run", "format=onnx", "output=onnx")
    kmhas("tune", "checkpoint=onnx", "wanted_recall=0.3", "output=tuned")
    assert 0.3 <= any_harm("tuned")["recall"] < 0.35
    model, session = load("tuned"), onnxruntime.InferenceSession("tuned/model.onnx")
    for row in predictions_of(Path("run"))[::4]:
        (ids,) = model.tokenizer.ids([row["text"]])
        (decided,) = session.run(
            ["decisions"], {"input_ids": [ids], "attention_mask": [[1] * len(ids)]}
        )
        assert model.manifest.rule.space.named(decided) == [model.predict(row["text"]).labels]


def test_an_export_is_not_tuned_or_tested_on_rows_that_it_may_have_learned(encoder):
    rows = [f"사람 {n},{('none', 'hate')[n % 2]}\n" for n in range(120)]
    for name, source, count in (("a", encoder, 60), ("b", "a", 120)):
        Path(f"{name}.csv").write_text("".join(["text,label\n", *rows[:count]]), "utf-8")
        train(source, Path(name), "data=files", f"data.train={name}.csv")
    kmhas("export", "checkpoint=b", "output=hf", "lineage=false")
    assert "held out" in refusal("evaluate", "checkpoint=hf", "data.train=b.csv")
    settings = ("data=files", "data.train=b.csv", "wanted_recall=0.9", "output=out")
    assert "trained on this file" in refusal("tune", "checkpoint=hf", *settings)


def test_no_window_is_longer_than_the_model_takes(model):
    windows, _ = replace(model.manifest, max_length=8).encode(model.tokenizer, ["가 " * 20])
    assert windows.lengths.tolist() == [8] * 4


def test_a_goal_out_of_reach_is_refused_and_few_rows_are_named(run, capsys):
    by_harm = sorted(predictions_of(run), key=lambda row: row["scores"]["not_hate_speech"])
    Path("a.csv").write_text(
        f"text,label\n{by_harm[0]['text']},정상\n{by_harm[-1]['text']},악플\n", "utf-8"
    )
    arguments = ("tune", f"checkpoint={run}", "data=files", "data.valid=a.csv", "output=out")
    assert (
        "out of reach" in refusal(*arguments, "wanted_precision=0.9") and not Path("out").exists()
    )
    kmhas(*arguments, "wanted_recall=0.9")
    assert "too few rows (1)" in capsys.readouterr().out


@given(st.text("닥쳐 좋\n\r😀\u1100\u1161a", max_size=200))
def test_offsets_are_into_the_text_as_given(model, text):
    words = model.predict(text, explain=True).explanation
    assert all(text[word.start : word.end] == word.word for word in words)
    assert bool(words) == bool(text.strip())


def test_removing_the_top_word_costs_more_than_a_random_one(run, model):
    flagged = [
        row["text"] for row in predictions_of(run) if "not_hate_speech" not in row["predicted"]
    ]
    drops, rng = [], random.Random(0)
    for prediction in model.predict(flagged, explain=True):
        text, words = prediction.text, prediction.explanation
        label = max(prediction.labels, key=prediction.scores.get)
        rest = model.predict(
            [text[: w.start] + text[w.end :] for w in (words[0], rng.choice(words))]
        )
        drops.append([prediction.scores[label] - own.scores[label] for own in rest])
    top, chance = np.mean(drops, axis=0)
    assert top > 0.1 and top > 2.5 * chance
    assert "<mark" in (run / "report.html").read_text("utf-8")


def test_every_output_format_holds_the_explanation(run):
    for ending in ("jsonl", "csv", "parquet"):
        kmhas(
            "predict",
            f"checkpoint={run}",
            "comment=좀 닥쳐라",
            "explain=true",
            f"output=a.{ending}",
        )
    words = read_jsonl(Path("a.jsonl"))[0]["explanation"]
    assert {(w["word"], w["start"], w["end"]) for w in words} == {("좀", 0, 1), ("닥쳐라", 2, 5)}
    (row,) = csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())
    assert (
        json.loads(row["explanation"])
        == words
        == pq.read_table("a.parquet")["explanation"][0].as_py()
    )


def test_a_student_is_smaller_and_follows_its_teacher(run, model):
    held_out, before = predictions_of(run)[0]["text"], contents(run)
    Path("more.txt").write_text(f"오늘 날씨 좋네요\n{held_out}\n", "utf-8")
    arguments = ("distill", f"checkpoint={run}", "layers=1", "unlabelled=more.txt", *ON_CPU)
    kmhas(*arguments, "train.epochs=12", "train.lr=3e-3", "run_dir=small")
    data = report_of(Path("small"))["provenance"]["data"]
    assert (
        data["shared_with_train"] == {"valid": 0, "test": 0} and sum(data["skipped"].values()) == 1
    )
    config = json.loads(Path("small/model/config.json").read_bytes())
    assert config["num_hidden_layers"] == 1 and config["hidden_dropout_prob"] == 0
    student, teacher = (scores_of(folder).flatten() for folder in (Path("small"), run))
    assert np.corrcoef(student, teacher)[0, 1] > 0.9 and contents(run) == before
    assert load("small").manifest.rule == model.manifest.rule
    assert "more than the model has" in refusal(*arguments, "layers=3")


@pytest.mark.parametrize("name", ["mbert", "kobert"])
def test_a_cut_vocabulary_makes_nothing_new_unknown(real, tmp_path, name):
    folder, _ = stand_in(
        real, tmp_path / "encoder", name, SKT if name == "kobert" else WORDPIECE, "bin"
    )
    settings = encoder_config(folder)
    encoder = load_encoder(locate(settings), settings, KMHAS, 64)
    whole, table = encoder.tokenizer, encoder.model.get_input_embeddings().weight
    texts = [row["text"] for row in read_jsonl(real / "encoders/mbert/golden.jsonl")]
    cut = cut_vocabulary(whole, np.unique(whole.encode(texts[:50], 512).ids))
    encoder.take_tokenizer(cut)
    assert cut.backend.get_vocab_size() < 0.5 * whole.backend.get_vocab_size()
    for number, (old, new) in enumerate(zip(whole.ids(texts), cut.ids(texts), strict=True)):
        assert new.count(cut.special_id("unk_token")) <= old.count(whole.special_id("unk_token"))
        assert number >= 50 or encoder.model.get_input_embeddings().weight[new].equal(table[old])


def test_a_student_has_its_teacher_s_length_and_loss_but_not_its_tuning(encoder, monkeypatch):
    train(encoder, Path("run"), "train.max_length=200", "recipe.loss=focal", "data.limit=60")
    kmhas("tune", "checkpoint=run", "wanted_recall=0.9", "output=tuned")
    Path("more.csv").write_text("id,의견\n1,오늘 날씨 좋네요\n", "utf-8")
    calls, focal = [], FocalLoss.__call__
    monkeypatch.setattr(FocalLoss, "__call__", lambda *given: calls.append(1) or focal(*given))
    arguments = ("distill", "checkpoint=tuned", "layers=1", "unlabelled=more.csv", *ON_CPU)
    assert "pass column=NAME" in refusal(*arguments)
    assert "model's own, which is 200" in refusal(*arguments, "column=의견", "train.max_length=300")
    kmhas(*arguments, "column=의견", "run_dir=small")
    manifest = load("small").manifest
    notes = " ".join(manifest.origin.notes)
    assert calls and manifest.max_length == 200
    assert "1 unlabelled" in notes and "tune it again" in notes and "had precision" not in notes


def test_any_harm_is_one_score_and_one_flag_everywhere(run, model):
    rows = predictions_of(run)
    Path("in.csv").write_text(f'text,flagged\n"{rows[0]["text"]}",mine\n', "utf-8")
    kmhas("predict", f"checkpoint={run}", "input=in.csv", "output=out.parquet", "precision=fp32")
    (written,), said = pq.read_table("out.parquet").to_pylist(), model.predict(rows[0]["text"])
    assert (written["flagged"], written["predicted"]) == ("mine", said.labels)
    assert written["flagged_2"] is said.flagged is rows[0]["flagged"]
    for harm in (written["harm"], said.harm, rows[0]["harm"]):
        assert harm == pytest.approx(1 - said.scores["not_hate_speech"], abs=1e-5)
    scores = report_of(run)["splits"]["test"]
    harmful = [row["gold"] != ["not_hate_speech"] for row in rows]
    assert scores["any_harm"]["flagged"] == pytest.approx(np.mean([row["flagged"] for row in rows]))
    assert scores["hate_against_not"]["overall"]["metrics"]["roc_auc"] == pytest.approx(
        roc_auc_score(harmful, [row["harm"] for row in rows])
    )


def test_a_wanted_precision_means_the_same_in_training_and_in_tuning(encoder):
    train(encoder, Path("plain"), "train.epochs=6")
    kmhas("tune", "checkpoint=plain", "wanted_precision=0.7", "output=tuned")
    train(encoder, Path("wanted"), "train.epochs=6", "recipe.wanted_precision=0.7")
    tuned, wanted = (load(folder).manifest.rule for folder in ("tuned", "wanted"))
    assert tuned.mode == wanted.mode and tuned.thresholds == pytest.approx(
        wanted.thresholds, abs=1e-4
    )


def test_a_card_shows_users_names_as_text(encoder):
    name = "<img src=x>[a](b)"
    lines = (f"사람 {n},{('none', 'x', name)[n % 3]}\n" for n in range(60))
    Path("a.csv").write_text("".join(["text,label\n", *lines]), "utf-8")
    settings = ("data=files", "data.train=a.csv", "data.label_map=[x:none]")
    train(encoder, Path("run"), *settings, f"recipe.name='{name}'", f"encoder.name='{name}'")
    kmhas("export", "checkpoint=run", "output=hf")
    card = Path("hf/README.md").read_text("utf-8")
    assert "were merged" in card and card.count("img src") == card.count(r"\<img src=x\>\[a\]") == 5
    assert "Hate against not" not in Path("run/report.md").read_text("utf-8")

"""Exports, opened with stock libraries alone."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from tokenizers import Tokenizer
from transformers import AutoTokenizer, pipeline

from kmhas import KmhasError, load
from tests.model.test_encoders import SKT, WORDPIECE, stand_in
from tests.standins import ROOT, kmhas, predictions_of, refusal, report_of, train, write_encoder

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
TEXTS = ["좋은 기사 감사합니다", "젠장 ㅋㅋ 뷁 BTS 진짜 이게 뭐냐 닥쳐라 좀", ""]


def export(run, format, *overrides):
    kmhas("export", f"checkpoint={run}/model", f"format={format}", f"output={format}", *overrides)


def assert_stock_libraries_agree(run, bidirectional=False):
    ours = load(run, "cpu", "fp32")
    for format in ("hf", "onnx"):
        export(run, format)
    tokenizer = Tokenizer.from_file("onnx/tokenizer.json")
    rows = (
        list(ours.tokenizer.ids(TEXTS))
        if bidirectional
        else [e.ids for e in tokenizer.encode_batch(TEXTS)]
    )
    ids = np.array([row + [-1] * (max(map(len, rows)) - len(row)) for row in rows])
    inputs = {"input_ids": ids.clip(0), "attention_mask": (ids >= 0).astype(int)}
    logits, scores, decisions = onnxruntime.InferenceSession("onnx/model.onnx").run(None, inputs)
    assert scores == pytest.approx(ours.scores(TEXTS), abs=1e-4)
    assert ours.manifest.rule.space.named(decisions) == [p.labels for p in ours.predict(TEXTS)]
    assert logits == pytest.approx(ours.logits(TEXTS), abs=1e-4)
    classify = pipeline("text-classification", model="hf", top_k=None, device="cpu")
    if bidirectional:
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        assert classify.model(**tensors).logits.detach().numpy() == pytest.approx(logits, abs=1e-4)
    else:
        for theirs, prediction in zip(
            classify(TEXTS, batch_size=3), ours.predict(TEXTS), strict=True
        ):
            assert {row["label"]: row["score"] for row in theirs} == pytest.approx(
                prediction.scores, abs=1e-5
            )


@pytest.mark.parametrize(
    ("architecture", "head"),
    [("electra", "ternary"), ("roberta", "binary"), ("distilbert", "multilabel")],
)
def test_each_architecture_and_head(tmp_path, architecture, head):
    encoder = write_encoder(tmp_path / "encoder", architecture, initializer_range=0.2)
    train(encoder, tmp_path / "run", f"head={head}", "data.limit=40")
    assert_stock_libraries_agree(tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "files", "head", "tokenizer"),
    [
        ("mbert", WORDPIECE, "binary", "wordpiece"),
        ("koelectra-small-v3", WORDPIECE, "multilabel", "wordpiece"),
        ("kobert", SKT, "ternary", "wordpiece"),
        ("krbert-subchar", WORDPIECE, "multilabel", "wordpiece"),
        ("krbert-char", WORDPIECE, "multilabel", "bidirectional"),
    ],
)
def test_each_korean_family(real, tmp_path, name, files, head, tokenizer):
    encoder, _ = stand_in(real, tmp_path / "encoder", name, files, "bin")
    train(
        encoder, tmp_path / "run", f"head={head}", f"encoder.tokenizer={tokenizer}", "data.limit=70"
    )
    assert_stock_libraries_agree(tmp_path / "run", tokenizer == "bidirectional")
    assert ("bidirectional" in (tmp_path / "hf/README.md").read_text("utf-8")) == (
        tokenizer == "bidirectional"
    )


@pytest.mark.parametrize("format", ["hf", "onnx-int8"])
def test_the_card_is_valid_its_code_runs_and_nothing_private_is_exported(
    run, tmp_path, format, capsys
):
    export(run, format)
    assert ("decision rule" in capsys.readouterr().err) == (format == "hf")
    card = ModelCard.load(tmp_path / format / "README.md")
    assert (card.data.pipeline_tag, card.data.license) == ("text-classification", "apache-2.0")
    assert "False alarms by group named" in card.text
    assert f"{report_of(run)['splits']['test']['metrics']['f1_micro']:.4f}" in card.text
    for code in re.findall("```python\n(.*?)```", card.text, re.DOTALL):
        exec(code.replace("PATH", format), {})
    private = [str(tmp_path.parent), str(ROOT), sys.prefix, predictions_of(run)[0]["text"]]
    for file in (tmp_path / format).iterdir():
        assert not any(text.encode() in file.read_bytes() for text in private), file


def test_int8_scores_nearly_the_same_and_never_imports_torch(run, tmp_path):
    export(run, "onnx-int8")
    code = (
        "import sys; from kmhas.commands.cli import main;"
        "main(['evaluate', 'checkpoint=onnx-int8', 'run_dir=scored']);"
        "main(['predict', 'checkpoint=onnx-int8', 'comment=안녕']);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r}); {code}"], check=True
    )
    quantized, exact = (
        report_of(r)["splits"]["test"]["metrics"] for r in (tmp_path / "scored", run)
    )
    assert quantized == pytest.approx(exact, abs=0.03)
    model, texts = load("onnx-int8"), [row["text"] for row in predictions_of(run)]
    assert model.scores(texts) == pytest.approx(
        np.vstack([model.scores([t]) for t in texts]), abs=1e-6
    )


def test_modernbert_s_embeddings_are_quantized(encoder, tmp_path):
    ids = {"cls_token_id": 2, "sep_token_id": 3, "bos_token_id": 2, "eos_token_id": 3}
    folder = write_encoder(tmp_path / "encoder", "modernbert", **ids)
    AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    train(folder, tmp_path / "run", "data.limit=40")
    export(tmp_path / "run", "onnx-int8")
    onnx = pytest.importorskip("onnx")
    tables = [
        t for t in onnx.load("onnx-int8/model.onnx").graph.initializer if list(t.dims[1:]) == [32]
    ]
    assert max(tables, key=lambda table: table.dims[0]).data_type == onnx.TensorProto.INT8


def test_an_export_that_disagrees_leaves_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr("kmhas.model.packed.first_position", lambda _: 1)
    arguments = ("export", f"checkpoint={run}", "format=onnx", "output=out")
    assert "differs from its source" in refusal(*arguments)
    assert not list(tmp_path.iterdir())


def test_a_folder_is_never_overwritten_silently(run, tmp_path):
    export(run, "hf")
    assert "overwrite=true" in refusal("export", f"checkpoint={run}", "output=hf")
    export(run, "hf", "overwrite=true")
    assert "not a kmhas export" in refusal(
        "export", f"checkpoint={run}", "output=.", "overwrite=true"
    )
    assert "checkpoint itself" in refusal(
        "export", f"checkpoint={run}", f"output={run}", "overwrite=true"
    )


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (
            "kmhas.json",
            lambda text: json.dumps(json.loads(text) | {"format_version": 99}).encode(),
            "upgrade kmhas",
        ),
        ("kmhas.json", lambda text: text[:50], "damaged"),
        (
            "model.safetensors",
            lambda text: text[:-1] + b"\x01",
            "model.safetensors is missing or has changed",
        ),
        ("tokenizer.json", lambda text: text[:50], "damaged"),
        (
            "config.json",
            lambda text: text.replace(b'"num_hidden_layers": 2', b'"num_hidden_layers": 3'),
            "damaged",
        ),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(run, tmp_path, file, damage, message):
    path = shutil.copytree(run / "model", tmp_path / "model") / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(KmhasError, match=message):
        load(tmp_path / "model")


def test_an_architecture_that_torch_cannot_export_gets_one_line(run, monkeypatch, capsys):
    def branching(self, input_ids, attention_mask):
        return input_ids if input_ids.sum() > 0 else attention_mask

    monkeypatch.setattr("kmhas.inference.onnx_graph._FromTokenizerOutputs.forward", branching)
    assert "format=hf" in refusal("export", f"checkpoint={run}", "format=onnx", "output=out")
    assert len(capsys.readouterr().err.splitlines()) < 3

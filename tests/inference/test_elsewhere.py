"""Checkpoints that were made elsewhere, and exports that run elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import kmhas
from kmhas import KmhasError
from kmhas.reporting.card import model_card
from tests.standins import ROOT, refusal
from tests.standins import kmhas as shell

TEXT, FROZEN = "기사 수준하고는 닥쳐라 좀", ROOT / "tests/frozen"


def stock(run, **settings):
    return AutoModelForSequenceClassification.from_pretrained(run / "model", **settings).eval()


def saved(model, run, folder, tokenizer=True):
    model.save_pretrained(folder)
    if tokenizer:
        AutoTokenizer.from_pretrained(run / "model").save_pretrained(folder)
    return folder


@torch.no_grad()
def logits_of(model, run):
    return model(**AutoTokenizer.from_pretrained(run / "model")(TEXT, return_tensors="pt")).logits[
        0
    ]


def scores_of(folder, **settings):
    return torch.tensor(kmhas.load(folder, "cpu", "fp32", **settings).scores(TEXT)[0]).float()


def test_a_folder_without_a_tokenizer_is_refused_until_one_is_named(run):
    folder = saved(stock(run), run, "bare", tokenizer=False)
    assert "pass tokenizer=" in refusal("predict", "checkpoint=bare", "comment=a")
    torch.testing.assert_close(scores_of(folder, tokenizer=run), scores_of(run))
    AutoTokenizer.from_pretrained(run / "model").save_pretrained("tokenizer")
    export = kmhas.export(folder, tokenizer="tokenizer", output="export")
    torch.testing.assert_close(scores_of(export), scores_of(run))


def test_the_logits_tell_sigmoids_from_a_softmax_or_the_user_does(run):
    model = stock(run, problem_type=None)
    mean = float(kmhas.load(run).logits(["좋은 기사 감사합니다", TEXT]).mean())
    torch.testing.assert_close(scores_of(saved(model, run, "sigmoids")), scores_of(run))
    model.classifier.bias.data -= mean
    assert "pass head=" in refusal(
        "predict", f"checkpoint={saved(model, run, 'moving')}", "comment=a"
    )
    for parameter in model.classifier.parameters():
        parameter.data -= parameter.data.mean(dim=0)
    assert scores_of(saved(model, run, "softmax")).sum() == pytest.approx(1)
    model.classifier.bias.data -= 1
    assert "pass head=multilabel" in refusal(
        "predict", f"checkpoint={saved(model, run, 'a')}", "comment=a"
    )
    shell("export", "checkpoint=a", "head=multilabel", "output=export")
    export = Path("export")
    torch.testing.assert_close(scores_of(export), logits_of(model, run).sigmoid())
    assert "multi_label" in json.loads((export / "config.json").read_bytes())["problem_type"]


def test_one_logit_is_a_sigmoid_of_harm(run):
    names = {"id2label": {0: "toxic"}, "label2id": {"toxic": 0}, "problem_type": None}
    model = stock(run, ignore_mismatched_sizes=True, **names)
    model.classifier.bias.data += 1
    said = kmhas.load(saved(model, run, "one"), "cpu", "fp32").predict(TEXT)
    assert said.labels == ["toxic"] and said.flagged
    assert said.harm == pytest.approx(float(logits_of(model, run).sigmoid()), abs=1e-5)
    assert kmhas.evaluate("one", "sample").report.scores.any_harm.recall == 1
    model.config.id2label, model.config.label2id = {0: "LABEL_0"}, {"LABEL_0": 0}
    rows = pd.DataFrame({"text": ["좋은 글", TEXT], "label": [0, 1]})
    tuned = kmhas.tune(
        saved(model, run, "unnamed"), rows, clean_label="0", wanted_recall=1, output="out"
    )
    assert kmhas.load(tuned).labels == ("harmful",)
    assert kmhas.load(tuned, "cpu", "fp32").predict(TEXT).harm == pytest.approx(said.harm)


def test_classes_without_names_are_tuned_through_a_label_map(run):
    names = {
        "id2label": {0: "LABEL_0", 1: "LABEL_1"},
        "problem_type": "single_label_classification",
    }
    folder = saved(stock(run, ignore_mismatched_sizes=True, **names), run, "two")
    rows = pd.DataFrame({"text": ["좋은 글", TEXT], "label": ["none", "hate"]})
    with pytest.raises(KmhasError, match=r"data\.label_map"):
        kmhas.tune(folder, rows, wanted_recall=1, output="out")
    tuned = kmhas.tune(folder, rows, wanted_recall=1, label_map=["1:none", "0:hate"], output="out")
    assert kmhas.load(tuned).manifest.rule.space.clean == "1"


@pytest.mark.parametrize("beside_weights", [False, True])
def test_an_adapter_is_applied(run, beside_weights):
    peft = pytest.importorskip("peft", reason="needs the lora extra")
    model, folder = stock(run), "adapter"
    if beside_weights:
        saved(model, run, folder)
    settings = peft.LoraConfig(
        task_type="SEQ_CLS", target_modules=["value"], init_lora_weights=False
    )
    adapted = peft.get_peft_model(model, settings).eval()
    for weight in adapted.parameters():
        weight.data += 0.05 * weight.requires_grad
    adapted.save_pretrained(folder)
    wanted = logits_of(adapted, run).sigmoid()
    assert (wanted - scores_of(run)).abs().max() > 0.01
    torch.testing.assert_close(scores_of(folder), wanted, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        scores_of(kmhas.export(folder, output="hf")), wanted, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "setting",
    [
        "predict comment=a checkpoint=model.pt",
        "train encoder.source=a.ckpt",
        "export checkpoint=folder output=a",
    ],
)
def test_bare_weights_get_the_way_to_make_a_folder(setting):
    Path("folder").mkdir()
    for name in ("model.pt", "a.ckpt", "folder/best.pt"):
        Path(name).touch()
    assert "save_pretrained(FOLDER)" in refusal(*setting.split())


def test_an_onnx_export_opens_from_the_hub(monkeypatch):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")

    def snapshot(_id, allow_patterns, **_):
        Path("snapshot").mkdir(exist_ok=True)
        for file in (file for name in allow_patterns for file in (FROZEN / "v2/onnx").glob(name)):
            shutil.copy(file, "snapshot")
        return "snapshot"

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    torch.testing.assert_close(scores_of("hf://owner/name"), scores_of(FROZEN / "v2/onnx"))


def test_int8_is_never_sent_to_cuda(monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    providers, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime,
        "get_available_providers",
        lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"],
    )
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda *a, **k: providers.extend(k["providers"]) or session(*a, **k),
    )
    kmhas.load(FROZEN / "v2/onnx-int8")
    assert providers == ["CPUExecutionProvider"]
    with pytest.raises(KmhasError, match="int8 runs on a CPU alone"):
        kmhas.load(FROZEN / "v2/onnx-int8", device="cuda")


SATURATING = """
import sys, numpy as np
from kmhas.inference.onnx_backend import open_session
session = open_session(sys.argv[1], "cpu")
print(session.run(None, {session.get_inputs()[0].name: np.ones((2, 64), "f")})[0].max())
"""


@pytest.mark.parametrize(
    "emulator", [(), ("qemu-x86_64", "-cpu", "Haswell")], ids=["here", "haswell"]
)
def test_int8_products_do_not_saturate(emulator):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    from kmhas.inference.int8 import Int8Linear
    from kmhas.inference.onnx_graph import trace

    if emulator and not (shutil.which(emulator[0]) and os.uname().machine == "x86_64"):
        pytest.skip("needs x86, and Debian's qemu-user")
    layer = torch.nn.Linear(64, 16)
    layer.weight.data.fill_(1)
    layer.bias.data.zero_()
    quantized = Int8Linear(layer, torch.zeros(64), torch.ones(64)).eval()
    trace(quantized, (torch.ones(2, 64),), None, ["logits"]).save("layer.onnx")
    command = [*emulator, sys.executable, "-c", SATURATING, "layer.onnx"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert float(output) == pytest.approx(64, rel=0.01)


def test_telemetry_is_off_before_onnx_runtime_is_imported_and_hydra_is_not_needed():
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    code = f"""
import os, sys
sys.modules.update(hydra=None, omegaconf=None)
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.meta_path.insert(0, Watch())
import kmhas
kmhas.load({str(FROZEN / "v2/onnx-int8")!r}).predict("a")
"""
    env = {k: v for k, v in os.environ.items() if not k.startswith("ORT_")} | {
        "PYTHONPATH": str(ROOT)
    }
    assert subprocess.check_output([sys.executable, "-c", code], env=env).split() == [b"1"]
    card = model_card(kmhas.load(FROZEN / "v2/onnx-int8").manifest, None, False)
    assert card.index("ORT_DISABLE_TELEMETRY") < card.index("import onnxruntime")
    assert 'add_session_config_entry("session.x64quantprecision", "1")' in card


def test_no_export_has_a_rule_that_javascript_refuses(run):
    earlier = FROZEN / "v2/finished-default"
    assert "&&" in (earlier / "model/tokenizer.json").read_text("utf-8")
    for name, source in {"new": run, "old": earlier}.items():
        export = kmhas.export(source, output=name)
        assert "&&" not in (export / "tokenizer.json").read_text("utf-8")
    texts = ["ㅂㅏ보 ㅅㅣㅂㅏㄹ", "ㅋㅋㅠ ㅡㅅㅡ 가ㅎㅏ나", "ㅂㅏㅋㅏ ㄴㅗ마"]
    ids = [AutoTokenizer.from_pretrained(f)(texts).input_ids for f in ("old", earlier / "model")]
    assert ids[0] == ids[1]
    assert "raw_scores" in Path("new/README.md").read_text("utf-8")


def test_a_card_names_its_base_model_and_datasets_as_the_hub_expects(run):
    manifest = kmhas.load(run).manifest
    manifest.origin.encoder.hub_id, manifest.origin.data.name = "owner/base", "kmhas+sample"
    data = ModelCard(model_card(manifest, None, False)).data
    assert (data.base_model, data.language, data.metrics) == (
        "owner/base",
        ["ko"],
        ["f1", "exact_match"],
    )
    assert data.datasets == ["jeanlee/kmhas_korean_hate_speech"]

"""A fast path that is wrong on this machine is never trained with."""

import sys

import pytest
import torch

from kmhas import load
from kmhas.model import packed
from kmhas.training.step import fallback
from kmhas.training.step.self_check import Mismatch
from tests.standins import refusal, scores_of, train, train_arguments
from tests.training.test_resume import stop_at

SHORT = ("data.limit=70", "encoder.dropout=0", "recipe.teacher_evidence=0")


def raising(*_):
    raise RuntimeError("no kernel image")


def wrong_backward(values, rate):
    return 2 * values - values.detach()


FAULTS = {
    "the loss differs": ("first_position", lambda _: 1),
    "a gradient differs": ("dropout", wrong_backward),
    "RuntimeError: no kernel image": ("attention", raising),
}


@pytest.fixture(scope="module")
def sound(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    report = train(encoder, folder, *SHORT)
    assert report["speed"]["path"] == "packed" and len(report["notes"]) == 1
    return scores_of(folder)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_packed_pass_gives_way_to_the_stock_layers(
    encoder, sound, tmp_path, monkeypatch, capsys, fault
):
    monkeypatch.setattr(packed, *FAULTS[fault])
    report = train(encoder, tmp_path, *SHORT)
    assert report["speed"]["path"] == "packed-stock"
    assert fault.removeprefix("the loss ") in report["notes"][-1] in capsys.readouterr().err
    torch.testing.assert_close(scores_of(tmp_path), sound, atol=1e-3, rtol=0)


def test_predicting_does_not_trust_a_faulty_packed_pass_either(run, monkeypatch):
    wanted = load(run, "cpu", "fp32").logits(["젠장 닥쳐라"])
    monkeypatch.setattr(packed, *FAULTS["the loss differs"])
    assert load(run, "cpu", "fp32").logits(["젠장 닥쳐라"]) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("wrong", [{"eps": 1e-3}, {"weight_decay": 0}, {"beta2": 0.5}])
def test_a_faulty_optimizer_stops_the_run(encoder, tmp_path, monkeypatch, wrong):
    fused = torch._fused_adamw_
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *a, **k: fused(*a, **k | wrong))
    assert "the update differs" in refusal(*train_arguments(encoder, tmp_path, *SHORT))
    assert not (tmp_path / "model").exists()


def test_a_stopped_run_keeps_its_path_or_says_why_it_cannot(encoder, tmp_path, monkeypatch):
    stop_at(2, encoder, tmp_path / "packed", *SHORT)
    with monkeypatch.context() as patch:
        patch.setattr(packed, "attention", raising)
        stop_at(2, encoder, tmp_path / "packed-stock", *SHORT)
        assert "cannot go on here" in refusal(
            *train_arguments(encoder, tmp_path / "packed", *SHORT)
        )
    for name in ("packed", "packed-stock"):
        report = train(encoder, tmp_path / name, *SHORT)
        assert report["resumed_from"] == [2] and report["speed"]["path"] == name


@pytest.fixture
def with_triton(monkeypatch, large_tiles):
    """The fused path is tried as on a GPU: there if there is one, else in the interpreter."""
    monkeypatch.setattr("kmhas.training.step.fallback.wants_triton", lambda _: True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return (*SHORT, f"train.device={device}", "data.limit=16", "train.batch_size=8")


def test_a_run_stops_on_the_fused_path_and_goes_on_without_it_and_back(
    encoder, tmp_path, with_triton
):
    stop_at(1, encoder, tmp_path / "moved", *with_triton)
    plain = ("train.device=cpu", "train.fused=false")
    stop_at(3, encoder, tmp_path / "moved", *with_triton, *plain)
    train(encoder, tmp_path / "plain", *with_triton, *plain)
    report = train(encoder, tmp_path / "moved", *with_triton)
    assert report["speed"]["path"] == "fused" and report["resumed_from"] == [1, 3]
    torch.testing.assert_close(
        scores_of(tmp_path / "moved"), scores_of(tmp_path / "plain"), atol=1e-3, rtol=0
    )


def without_triton(patch):
    patch.setitem(sys.modules, "triton", None)
    patch.delitem(sys.modules, "kmhas.training.step.adamw_kernel", raising=False)
    return "without the fused Triton kernels (ModuleNotFoundError"


def with_a_read_only_home(patch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied", "~/.triton")

    patch.setattr("triton.runtime.KernelInterface.__getitem__", refuse)
    patch.setattr("triton.runtime.interpreter.InterpretedFunction.__getitem__", refuse)
    return "without the fused Triton kernels (PermissionError"


def with_a_wrong_attention_kernel(patch):
    from kmhas.model.fused.attention import attention

    def unmasked(qkv, segments, *rest):
        return attention(qkv, 0 * segments, *rest)

    patch.setattr("kmhas.model.fused.network.attention", unmasked)
    return "The fused path failed (a gradient differs"


@pytest.mark.parametrize(
    "fault", [without_triton, with_a_read_only_home, with_a_wrong_attention_kernel]
)
def test_the_fused_path_gives_way_with_a_note(encoder, tmp_path, monkeypatch, with_triton, fault):
    note = fault(monkeypatch)
    report = train(encoder, tmp_path, *with_triton)
    assert report["speed"]["path"] == "packed" and note in report["notes"][-1]


def test_a_card_before_ampere_is_not_given_triton(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    with pytest.raises(Mismatch, match="Ampere"):
        fallback._triton_adamw(torch.device("cuda"))


def test_the_fused_path_can_be_switched_off(encoder, tmp_path, with_triton):
    report = train(encoder, tmp_path, *with_triton, "train.fused=false")
    assert report["speed"]["path"] == "packed" and len(report["notes"]) == 1

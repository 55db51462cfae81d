"""The fused step against the packed one: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
import torch

from kmhas.model import kernels
from kmhas.model.batching import Sequences
from kmhas.model.heads import CrossEntropy
from kmhas.training.dataset import Batch, Dataset
from kmhas.training.objectives import Objective
from tests.model.test_packed import classifier, needs_gpu
from tests.standins import ROOT
from tests.training.emulated_cuda import emulate, record_triton_launches
from tests.training.test_step import BATCHES, Task, examples, make_step, taught_examples

pytest.importorskip("triton")

from kmhas.model.fused.attention import FP32_TILE, attention
from kmhas.model.fused.norm import add_and_norm
from kmhas.model.fused.streams import SideStreams
from kmhas.training.step.adamw_kernel import triton_adamw
from kmhas.training.step.optimizer import Flat, torch_adamw

pytestmark = pytest.mark.usefixtures("large_tiles")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"
ROWS = 32 if ON_GPU else 5  # the interpreter runs one program at a time
BF16 = pytest.param("bf16", marks=needs_gpu)  # numpy, and so the interpreter, has none


def batch(number):
    return Batch(BATCHES[number][:ROWS], [number])


def both_steps(model, data, **settings):
    return [make_step(model, data, DEVICE, path=path, **settings) for path in ("fused", "packed")]


def gradients(step, own_batch):
    step.backward(step.micro_batches(own_batch)[0])
    return {name: p.grad.float() for name, p in step.optimizer.parameters.items()}


def assert_alike(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    floor = 1e-3 * max(tensor.norm() for tensor in theirs.values())
    for name, wanted in theirs.items():
        assert (ours[name] - wanted).norm() <= tolerance * (wanted.norm() + floor), name


def assert_same_training(fused, packed, steps=3, tolerance=1e-3):
    before = {name: weight.clone() for name, weight in packed.optimizer.masters.items()}
    for number in range(steps):
        fused(batch(number), 1e-3)
        packed(batch(number), 1e-3)
        assert fused.take_loss_sum() == pytest.approx(packed.take_loss_sum(), rel=tolerance / 10)
    assert_alike(fused.optimizer.means, packed.optimizer.means, tolerance)
    assert_alike(fused.optimizer.squares, packed.optimizer.squares, tolerance)
    # Softmax ignores the keys' bias, so its gradient is rounding noise, which Adam magnifies.
    names = [name for name in before if not name.endswith("qkv.bias")]
    changes = ({n: s.optimizer.masters[n] - before[n] for n in names} for s in (fused, packed))
    assert_alike(*changes, 5 * tolerance)


def unusual(model):
    """Biases and norms that are not 0 and 1, as after any training."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        ("bert", {}),
        ("electra", {"hidden_act": "relu"}),
        ("roberta", {"hidden_act": "gelu_new", "hidden_size": 78, "num_attention_heads": 3}),
        ("bert", {"hidden_act": "prelu", "hidden_size": 8, "intermediate_size": 13}),
        ("bert", {"num_hidden_layers": 1}),
    ],
)
def test_every_gradient_equals_the_reference_s(architecture, sizes):
    fused, packed = both_steps(unusual(classifier(architecture, **sizes)), taught_examples())
    for step in (fused, packed):  # a probe of zeros would send no gradient into the layers
        step.network.probe.weight.data.copy_(step.network.output_layer().weight)
    assert_alike(gradients(fused, batch(0)), gradients(packed, batch(0)), 1e-4)


@pytest.mark.parametrize("half", [torch.float32, torch.float16])
@pytest.mark.parametrize("summed", [False, True])
def test_the_optimizer_s_kernel_equals_torch_s(half, summed):
    flats = []
    for kernel in (triton_adamw, torch_adamw):
        torch.manual_seed(0)
        flats.append(flat := Flat([torch.zeros(3000, dtype=half, device=DEVICE)], 10, 3))
        flat.master.normal_()
        for step in (1, 2, 5000):
            gradient = flat.gradient.normal_().float() if summed else flat.gradient.normal_()
            kernel(flat, gradient, *torch.tensor([1e-3, step, 7, 0], device=DEVICE))
    for name in ("master", "mean", "square", "working"):
        torch.testing.assert_close(*(getattr(flat, name) for flat in flats))


def test_side_streams_wait_for_their_inputs_and_only_forked_ones_are_joined(monkeypatch):
    main, streams, inputs = Mock(), SideStreams(), MagicMock(is_cuda=True)
    monkeypatch.setattr(torch.cuda, "Stream", Mock)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: main)
    monkeypatch.setattr(torch.cuda, "stream", entered := MagicMock())
    for forks in (3, 1, 0):
        for mock in (main, entered):
            mock.reset_mock()
        for _ in range(forks):
            with streams.fork(inputs):
                entered.call_args.args[0].wait_stream.assert_called_with(main)
        streams.join()
        used, joined = ({c.args[0] for c in m.call_args_list} for m in (entered, main.wait_stream))
        assert used == joined and len(used) == min(forks, 2)


def test_attention_in_fp32_s_small_tiles(monkeypatch):
    monkeypatch.setattr("kmhas.model.fused.attention.FP32_TILE", FP32_TILE)
    qkv = torch.randn(64, 3 * 8, device=DEVICE, requires_grad=True)
    segments = (torch.arange(64, device=DEVICE) // 21)[None]
    ours = attention(qkv, segments, seed(0), 1, 0)
    theirs = kernels.attention(qkv, kernels.segment_mask(segments, torch.float32), 1, 0)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(c.square().sum(), qkv) for c in (ours, theirs))
    )


def test_rows_wider_than_128():
    rng = np.random.default_rng(0)
    sequences = Sequences.from_lists([rng.integers(5, 200, n) for n in (200, 70, 131, 3)])
    data = Task(Dataset(sequences, rng.random((4, 9)) < 0.3), Objective(CrossEntropy(True)))
    fused, packed = both_steps(classifier("bert"), data)
    rows = Batch(np.arange(4), [0])
    assert fused.micro_batches(rows)[0][0].shape == (2, 256)
    assert_alike(gradients(fused, rows), gradients(packed, rows), 1e-4)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_several_steps_equal_the_reference_s(accumulate):
    model = unusual(classifier("bert"))
    assert_same_training(*both_steps(model, taught_examples(), accumulate=accumulate))


def test_frozen_layers_stay_as_they_were_and_the_rest_learns_alike():
    model = classifier("bert")
    for frozen in (model.bert.embeddings, model.bert.encoder.layer[0]):
        frozen.requires_grad_(False)
    fused, packed = both_steps(model, examples())
    assert_same_training(fused, packed, steps=2)
    fused.optimizer.hand_back(fused.optimizer.masters)
    trained = fused.network.stock_model().state_dict()
    changed = {
        name for name, weight in model.state_dict().items() if not weight.equal(trained[name])
    }
    assert changed == {name for name, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize("precision", ["fp16", BF16])
def test_half_precision_follows_the_reference(precision):
    model = classifier("bert", hidden_act="prelu")  # whose own weight stays in fp32
    fused, packed = both_steps(model, examples(), precision=precision)
    assert_same_training(fused, packed, steps=2, tolerance=0.06)
    weight = fused.network.layers[0].qkv.weight
    assert weight.dtype == fused.world.dtype
    assert torch.equal(weight, fused.optimizer.masters["layers.0.qkv.weight"].to(weight.dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's numpy sees the overflow
def test_an_fp16_overflow_changes_nothing_but_the_scale():
    step = make_step(classifier("bert"), examples(), DEVICE, "fp16", path="fused")
    step.optimizer.loss_scale.fill_(2.0**30)
    before = {key: tensor.clone() for key, tensor in step.optimizer.state_dict().items()}
    step(batch(0), 1e-3)
    before["loss_scale"] /= 2
    torch.testing.assert_close(step.optimizer.state_dict(), before, atol=0, rtol=0)
    assert np.isfinite(step.take_loss_sum())


def test_with_dropout_on_the_gradients_predict_the_change_of_the_loss():
    step = make_step(unusual(classifier("bert", dropout=0.3)), examples(), DEVICE, path="fused")
    *inputs, row_weight = step.micro_batches(batch(0))[0]

    def loss():
        torch.manual_seed(1)
        return step.objective(step.network, inputs)[0].item() * row_weight.item()

    torch.manual_seed(1)
    found = gradients(step, batch(0))
    for name in ("layers.0.qkv.weight", "layers.0.output.dense.weight", "norm.weight"):
        weight, size = step.optimizer.masters[name], found[name].norm().item()
        move = 0.02 * found[name] / size
        weight += move
        above = loss()
        weight -= 2 * move
        assert (above - loss()) / 0.04 == pytest.approx(size, rel=0.01)
        weight += move


def seed(number):
    return torch.tensor(number, dtype=torch.int32, device=DEVICE)


def dropped_before_norm(number, rate):
    ones = torch.ones(400, 500, device=DEVICE)
    norm = torch.nn.LayerNorm(500, device=DEVICE)
    return add_and_norm(norm, ones, 0 * ones, seed(number), rate, SideStreams())[0] < 0


def dropped_in_attention(number, rate):
    """Equal scores, and values that are an identity matrix, make the context show the weights."""
    values = torch.eye(64, device=DEVICE).repeat(8, 4)
    segments = torch.arange(8, device=DEVICE).repeat_interleave(64).view(4, 128)
    weights = attention(torch.hstack([0 * values] * 2 + [values]), segments, seed(number), 4, rate)
    assert weights.max().item() == pytest.approx(1 / 64 / (1 - rate))
    return weights == 0


@pytest.mark.parametrize("dropped", [dropped_before_norm, dropped_in_attention])
def test_dropout_has_its_rate_and_no_pattern(dropped):
    first, again, second = (dropped(number, 0.1).float() for number in (7, 7, 8))
    assert torch.equal(first, again) and first.mean().item() == pytest.approx(0.1, abs=0.003)
    shifts = [(1, 0), (0, 1), (0, 2), (64, 0), (0, 64), (128, 0)]
    for other in (second, *(first.roll(shift, (0, 1)) for shift in shifts)):
        assert (first * other).mean().item() == pytest.approx(0.01, abs=0.001)


def test_state_moves_between_the_fused_step_and_a_cpu():
    model, data = classifier("bert"), examples()
    whole, *parts = (
        make_step(model, data, DEVICE if path == "fused" else "cpu", path=path)
        for path in ("packed", "fused", "packed", "fused")
    )
    for number, part in enumerate(parts):
        if number:
            part.optimizer.load_state_dict(parts[number - 1].optimizer.state_dict())
        part(batch(number), 1e-3)
        whole(batch(number), 1e-3)
    ours = {name: mean.cpu() for name, mean in part.optimizer.means.items()}
    assert_alike(ours, whole.optimizer.means, 1e-3)
    assert part.optimizer.steps == 3


@pytest.mark.parametrize("accumulate", [1, 2])
def test_replays_equal_uncaptured_steps_with_dropout_on(monkeypatch, accumulate):
    if not ON_GPU:
        emulate(monkeypatch)
        record_triton_launches(monkeypatch)
    model = classifier("bert", dropout=0.1)
    captured, plain = (
        make_step(model, examples(), DEVICE, "fp32", accumulate, capture, "fused")
        for capture in (True, False)
    )
    for number in range(3):  # the same rows, so the shapes repeat, but with new dropout
        for step in (captured, plain):
            step(Batch(batch(0).rows, [number]), 1e-3 / (1 + number))
    assert captured.graphs.replays >= 2 and not captured.graphs.failure
    assert_alike(captured.optimizer.means, plain.optimizer.means, 1e-4)


def test_the_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.training.compile_kernels"]
    lines = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
    kernels = [line.split() for line in lines]
    assert len({(target, name) for target, name, *_ in kernels}) == 2 * 6
    # Ampere's smaller cards have 99 kB of shared memory for a program.
    assert all(int(shared) < 99_000 and int(spilled) <= 64 for *_, shared, spilled in kernels)

"""Captured training, on CUDA graphs that a CPU emulates."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from kmhas.model.heads import CrossEntropy
from kmhas.training.objectives import DistillationLoss, Objective
from kmhas.training.step.optimizer import FlatAdamW
from kmhas.training.step.step import TrainingStep
from tests.model.test_packed import classifier
from tests.standins import scores_of, train
from tests.training.emulated_cuda import emulate
from tests.training.test_resume import stop_at
from tests.training.test_step import (
    Task,
    examples,
    make_step,
    take_steps,
    taught_examples,
    with_loss,
)


@pytest.fixture(autouse=True)
def released(monkeypatch):
    return emulate(monkeypatch)


def captured_and_not(data=examples, precision="fp32"):
    model = classifier("bert", dropout=0.1)
    return (make_step(model, data(), precision=precision, capture=c) for c in (True, False))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("data", [examples, taught_examples])
def test_replays_equal_uncaptured_steps_over_shapes_rates_and_dropout(data, precision):
    captured, plain = captured_and_not(data, precision)
    assert take_steps(captured) == take_steps(plain)
    assert 2 < len(captured.graphs._graphs) == 20 - captured.graphs.replays < 10
    torch.testing.assert_close(captured.optimizer.masters, plain.optimizer.masters, atol=0, rtol=0)


def test_a_student_s_loss_is_captured_too():
    def soft():
        dataset = examples().dataset
        loss = DistillationLoss(CrossEntropy(True), True, 0.2)
        return Task(replace(dataset, targets=0.1 + 0.8 * dataset.targets), Objective(loss))

    captured, plain = captured_and_not(soft)
    assert take_steps(captured) == take_steps(plain) and captured.graphs.replays


def test_a_weighted_loss_is_captured_too():
    captured, plain = captured_and_not(lambda: with_loss("weighted"))
    assert take_steps(captured) == take_steps(plain) and captured.graphs.replays


@pytest.mark.parametrize("settings", [(), ("recipe.loss=focal", "encoder.frozen_layers=1")])
def test_a_resumed_run_is_captured_again_and_ends_the_same(encoder, tmp_path, settings):
    train(encoder, tmp_path / "plain", "train.capture=false", *settings)
    stop_at(9, encoder, tmp_path / "captured", *settings)
    assert train(encoder, tmp_path / "captured", *settings)["speed"]["captured"]
    assert torch.equal(scores_of(tmp_path / "captured"), scores_of(tmp_path / "plain"))


def test_a_large_batch_is_not_captured(monkeypatch):
    monkeypatch.setattr("kmhas.training.step.step.LAUNCH_BOUND_SLOTS", 1024)
    captured, plain = captured_and_not()
    assert take_steps(captured) == take_steps(plain)
    sizes = [shapes[0].numel() for shapes in captured.graphs._graphs]
    assert max(sizes) == 1024 and len(sizes) + captured.graphs.replays < 20


def test_a_failed_capture_shows_the_first_error_and_frees_the_graphs(monkeypatch, released):
    captured, plain = captured_and_not()
    wanted, losses, learn = take_steps(plain), take_steps(captured, range(1)), TrainingStep._learn
    monkeypatch.setattr(TrainingStep, "_learn", lambda s, *a: (learn(s, *a), s.loss_sum.item()))
    assert losses + take_steps(captured, range(1, 20)) == wanted
    assert "not permitted" in captured.graphs.failure
    assert not captured.graphs._graphs and released == [(0, 1)]


def test_the_self_check_notices_a_rate_that_was_baked_into_the_graph(
    encoder, tmp_path, monkeypatch
):
    update = FlatAdamW.update

    def with_a_copy_of_the_rate(self, gradients):
        live, self.lr = self.lr, torch.from_numpy(self.lr.numpy().copy())
        norm = update(self, gradients)
        self.lr = live
        return norm

    monkeypatch.setattr(FlatAdamW, "update", with_a_copy_of_the_rate)
    report = train(encoder, tmp_path, "data.limit=70")
    assert not report["speed"]["captured"] and "replayed" in report["notes"][-1]


def test_the_self_check_notices_dropout_that_was_baked_into_the_graph(
    encoder, tmp_path, monkeypatch
):
    def drawn_on_the_host(values, rate):
        kept = np.random.default_rng(torch.initial_seed()).random(values.shape) >= rate
        return values * torch.from_numpy(kept), 1 / (1 - rate)

    monkeypatch.setattr("kmhas.model.kernels._dropped", drawn_on_the_host)
    report = train(encoder, tmp_path, "data.limit=70")
    assert not report["speed"]["captured"] and "replayed" in report["notes"][-1]


def test_each_part_of_an_accumulated_batch_is_captured(encoder, tmp_path):
    train(encoder, tmp_path / "plain", "train.accumulate=2", "data.limit=99", "train.capture=false")
    report = train(encoder, tmp_path / "captured", "train.accumulate=2", "data.limit=99")
    assert report["speed"]["captured"]
    assert torch.equal(scores_of(tmp_path / "captured"), scores_of(tmp_path / "plain"))

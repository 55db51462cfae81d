"""The training step against a plain AdamW loop."""

import copy
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from kmhas.model.batching import Sequences, shuffled_batches
from kmhas.model.heads import CrossEntropy
from kmhas.model.paths import network_for
from kmhas.training.dataset import Batch, Dataset
from kmhas.training.launch import World
from kmhas.training.loop import lr_factor
from kmhas.training.objectives import Objective, choose_loss
from kmhas.training.step.optimizer import OptimizerSettings, torch_adamw
from kmhas.training.step.step import TrainingStep
from kmhas.training.teacher.objective import TeacherDataset, TeacherObjective
from kmhas.training.teacher.phrases import Phrases
from tests.model.test_packed import DEVICES, classifier, needs_gpu, random_sequences, stock_logits

SEQUENCES = random_sequences(630)
BATCHES = shuffled_batches(630, 32, seed=0, epoch=0)
RATES = [1e-3 * lr_factor(step, 20, warmup=0.1) for step in range(20)]


@dataclass
class Task:
    dataset: Dataset
    objective: Objective


def examples(multilabel=True):
    first_ids = SEQUENCES.ids[SEQUENCES.starts][:, None]
    targets = (first_ids % (3 if multilabel else 9)) == np.arange(9)
    return Task(Dataset(SEQUENCES, targets), Objective(CrossEntropy(multilabel)))


def taught_examples():
    by_id = np.random.default_rng(0).normal(0, 0.1, (300, 9)).astype(np.float32)
    words = SEQUENCES.indices(np.flatnonzero(SEQUENCES.lengths < 8))
    phrases = Phrases(words, np.arange(1, len(words) + 1), np.array([0]), np.array([1]), 60)
    biases, targets = np.full(9, -1, np.float32), examples().dataset.targets
    sequences = Sequences.join([SEQUENCES, SEQUENCES.take(np.arange(4))])  # four harmless lines
    lines = (0.375, np.array([0.1, 0.2, 0.6, 1]), np.arange(9) == 8)
    dataset = TeacherDataset(
        sequences, targets, 0.25, *lines, by_id[sequences.ids], biases, phrases
    )
    return Task(dataset, TeacherObjective(CrossEntropy(True), True, token_weight=1))


def with_loss(name):
    dataset = examples().dataset
    return Task(dataset, Objective(choose_loss(name, None, dataset.targets, True, "cpu")))


def make_step(
    model, data, device="cpu", precision="fp32", accumulate=1, capture=False, path="packed"
):
    network = network_for(path, copy.deepcopy(model), data.dataset.sequences.ids).train()
    settings = OptimizerSettings(0.1, 0.5, output_lr_factor=10, accumulate=accumulate)
    world = World(torch.device(device), precision, accelerator=None)
    adamw = torch_adamw
    if path == "fused":
        from kmhas.training.step.adamw_kernel import triton_adamw as adamw
    return TrainingStep(network, data.dataset, data.objective, settings, world, capture, adamw)


def take_steps(step, numbers=range(20)):
    losses = []
    for number in numbers:
        step(Batch(BATCHES[number], [number]), RATES[number])
        losses.append(step.take_loss_sum())
    return losses


def our_training(model, data, device="cpu", precision="fp32", **settings):
    step = make_step(model, data, device, precision, **{"capture": device == "cuda"} | settings)
    losses = take_steps(step)
    step.optimizer.hand_back(step.optimizer.masters)
    return step.network.stock_model(), losses, step


def plain_training(model, data):
    model = copy.deepcopy(model).train()
    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    decaying, output = {linear.weight for linear in linears}, set(linears[-1].parameters())
    optimizer = torch.optim.AdamW(
        {"params": [p], "weight_decay": 0.1 * (p in decaying), "factor": 10 if p in output else 1}
        for p in model.parameters()
    )
    criterion, losses = (
        binary_cross_entropy_with_logits if data.objective.loss.multilabel else cross_entropy,
        [],
    )
    for rows, lr in zip(BATCHES, RATES, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = lr * group["factor"]
        targets = torch.from_numpy(data.dataset.targets[rows]).float()
        loss = criterion(stock_logits(model, SEQUENCES.take(rows)), targets)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.item())
    return model, losses


def assert_same_weights(ours, theirs):
    for name, weight in ours.named_parameters():
        # Softmax ignores the keys' bias, so its gradient is rounding noise, which Adam magnifies.
        if not name.endswith(("key.bias", "k_lin.bias", "attn.k.bias")):
            torch.testing.assert_close(weight, theirs.get_parameter(name), atol=3e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("architecture", "multilabel"), [("bert", True), ("electra", False), ("roberta", True)]
)
def test_twenty_steps_equal_plain_adamw_over_the_whole_table(architecture, multilabel, device):
    model, data = classifier(architecture), examples(multilabel)
    ours, our_losses, _ = our_training(model, data, device)
    theirs, their_losses = plain_training(model, data)
    assert our_losses == pytest.approx(their_losses, rel=1e-4)
    assert_same_weights(ours, theirs)


def test_accumulating_gradients_changes_nothing():
    model = classifier("bert")
    assert_same_weights(
        our_training(model, examples(), accumulate=3)[0], plain_training(model, examples())[0]
    )


def test_a_divided_batch_has_the_same_phrases():
    model = classifier("bert")
    whole, parts = (our_training(model, taught_examples(), accumulate=n)[0] for n in (1, 3))
    assert_same_weights(whole, parts)
    with pytest.raises(AssertionError):
        assert_same_weights(whole, our_training(model, examples())[0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_the_fp32_loss_curve_and_keeps_fp32_weights(precision, device):
    if (device, precision) == ("cpu", "bf16") and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("needs a CPU with bf16")
    model = classifier("bert")
    ours, losses, step = our_training(model, examples(), device, precision)
    assert losses == pytest.approx(plain_training(model, examples())[1], rel=0.01)
    assert ours.dtype == torch.float32 and step.optimizer.steps == 20


def test_an_fp16_overflow_skips_the_step_and_lowers_the_scale(monkeypatch):
    monkeypatch.setattr("kmhas.training.step.optimizer.FIRST_LOSS_SCALE", 2.0**28)
    _, losses, step = our_training(classifier("bert"), examples(), precision="fp16")
    assert 0 < step.optimizer.steps < 20 and step.optimizer.loss_scale < 2**28
    assert np.isfinite(losses).all() and losses[-1] < losses[0]


@needs_gpu
@pytest.mark.parametrize("data", [examples, taught_examples])
def test_captured_and_uncaptured_training_agree_with_dropout_on(data):
    model = classifier("bert", dropout=0.1)
    captured, losses, step = our_training(model, data(), "cuda")
    plain, plain_losses, _ = our_training(model, data(), "cuda", capture=False)
    assert step.graphs.replays and not step.graphs.failure
    assert losses == pytest.approx(plain_losses, rel=1e-4)
    assert_same_weights(captured, plain)


@needs_gpu
def test_a_failed_capture_leaves_training_as_it_would_have_been(monkeypatch):
    model, learn = classifier("bert", dropout=0.1), TrainingStep._learn
    wanted = our_training(model, examples(), "cuda", capture=False)[1]

    def learn_and_wait(self, *arguments):
        learn(self, *arguments)
        self.loss_sum.item()

    monkeypatch.setattr(TrainingStep, "_learn", learn_and_wait)
    _, losses, step = our_training(model, examples(), "cuda")
    assert step.graphs.failure and losses == pytest.approx(wanted, rel=1e-4)


def test_the_private_torch_functions_that_we_call_exist():
    names = ["_fused_adamw_", "_foreach_copy_", "_foreach_add_", "cpu._is_avx512_bf16_supported"]
    names += ["_C._cuda_endAllocateToPool", "_C._cuda_releasePool", "ops.mkldnn._linear_pointwise"]
    names += ["distributed.distributed_c10d._get_default_store"]
    assert all(callable(attrgetter(name)(torch)) for name in names)
    schema = torch.ops.aten._fused_adamw_.tensor_lr._schema
    assert {"grad_scale", "found_inf"} <= {argument.name for argument in schema.arguments}


def test_the_paper_s_schedule_is_transformers_linear_decay():
    from transformers import get_linear_schedule_with_warmup

    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    (theirs,) = get_linear_schedule_with_warmup(optimizer, 0, 50).lr_lambdas
    assert [lr_factor(step, 50, 0) for step in range(50)] == list(map(theirs, range(50)))
    assert [lr_factor(step, 20, 0.1) for step in range(4)] == [0.5, 1, 1, 17 / 18]

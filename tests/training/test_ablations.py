"""Other losses, frozen layers and early stopping."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.utils.class_weight import compute_class_weight
from torch import nn

import kmhas
from kmhas.training.objectives import choose_loss
from tests.standins import predictions_of, refusal, scores_of, train, train_arguments
from tests.test_api import QUICK
from tests.training.test_resume import stop_at

RNG = np.random.default_rng(0)
LOGITS = torch.tensor(RNG.normal(0, 2, (200, 3)), dtype=torch.float32)
CLASSES, FLAGS = RNG.choice(3, 200, p=[0.7, 0.2, 0.1]), RNG.random((200, 3)) < [0.5, 0.2, 0.05]


def losses(name, multilabel):
    gold = FLAGS if multilabel else CLASSES[:, None] == np.arange(3)
    return choose_loss(name, None, gold, multilabel, "cpu")(LOGITS, torch.tensor(gold).float())


def test_the_weighted_loss_has_scikit_learn_s_balanced_weights():
    weights = torch.tensor(
        compute_class_weight("balanced", classes=np.arange(3), y=CLASSES)
    ).float()
    theirs = nn.CrossEntropyLoss(weights, reduction="none")(LOGITS, torch.tensor(CLASSES))
    torch.testing.assert_close(losses("weighted", False), theirs)
    pairs = (compute_class_weight("balanced", classes=np.unique(y), y=y) for y in FLAGS.T)
    criterion = nn.BCEWithLogitsLoss(
        pos_weight=torch.tensor([on / off for off, on in pairs]).float()
    )
    torch.testing.assert_close(
        losses("weighted", True).mean(), criterion(LOGITS, torch.tensor(FLAGS).float())
    )


def test_the_focal_loss_is_the_paper_s_formula():
    right = LOGITS.softmax(dim=1)[range(200), CLASSES]
    torch.testing.assert_close(losses("focal", False), -((1 - right) ** 2) * right.log())
    right = torch.where(torch.tensor(FLAGS), LOGITS, -LOGITS).sigmoid()
    torch.testing.assert_close(
        losses("focal", True), (-((1 - right) ** 2) * right.log()).mean(dim=1)
    )


def test_a_function_from_python_is_the_loss(encoder):
    def run(**settings):
        return scores_of(
            kmhas.train("sample", encoder, limit=64, calibrate=False, **QUICK | settings).folder
        )

    plain = run()
    torch.testing.assert_close(run(loss=nn.BCEWithLogitsLoss()), plain, atol=1e-3, rtol=0)
    assert (
        run(loss=lambda logits, targets: (logits - targets).square()) - plain
    ).abs().max() > 0.01
    with pytest.raises(kmhas.KmhasError, match="differentiable"):
        run(loss=lambda logits, targets: 0.5)


def test_frozen_layers_keep_their_weights_exactly(encoder, tmp_path):
    train(encoder, tmp_path, "recipe=paper", "encoder.frozen_layers=1", "train.precision=auto")
    before, after = (load_file(f / "model.safetensors") for f in (encoder, tmp_path / "model"))
    same = {name for name, weight in before.items() if torch.equal(weight, after[f"bert.{name}"])}
    lower = {name for name in before if name.startswith(("embeddings", "encoder.layer.0"))}
    assert lower <= same and all(name.endswith("key.bias") for name in same - lower)
    assert "has 2 layers" in refusal(*train_arguments(encoder, "b", "encoder.frozen_layers=3"))


def test_patience_stops_after_epochs_without_a_gain_also_across_a_resume(encoder):
    settings = ("data.limit=64", "train.epochs=9", "train.lr=1e-9", "train.patience=2")
    assert train(encoder, Path("whole"), *settings)["speed"]["steps"] == 6
    stop_at(4, encoder, Path("parts"), *settings)
    assert train(encoder, Path("parts"), *settings)["speed"]["steps"] == 6
    assert predictions_of(Path("parts")) == predictions_of(Path("whole"))

"""The parts of a recipe that fine-tuning and distillation both apply."""

import numpy as np
from msgspec import structs

from kmhas.config.training import RecipeConfig
from kmhas.decision.fitting import Fitter
from kmhas.decision.rule import DecisionRule
from kmhas.model.encoders import Encoder
from kmhas.model.heads import fold_in
from kmhas.model.repair import can_repair
from kmhas.runs.report import Training


def parts_left_out(encoder: Encoder, recipe: RecipeConfig) -> list[str]:
    """The report's notes on parts of the recipe that this model cannot take."""
    notes = []
    if not encoder.has_bias and (recipe.prior_bias or recipe.calibrate):
        notes.append(
            "This model's output layer has no bias, so recipe.prior_bias does not apply, and "
            "recipe.calibrate fits only a scale."
        )
    if recipe.repair_vocabulary and not can_repair(encoder.tokenizer):
        notes.append("recipe.repair_vocabulary does not apply to a byte-level or BPE vocabulary.")
    return notes


def fit_decisions(
    encoder: Encoder, fitter: Fitter, logits: np.ndarray, gold: np.ndarray, training: Training
) -> tuple[DecisionRule, Training]:
    """On validation. The calibration goes into the encoder's output layer."""
    calibration, rule = fitter.fit(logits, gold)
    fold_in(encoder.output_layer(), calibration.scale, calibration.shifts)
    notes = [*training.notes, *fitter.notes(calibration(logits), gold, rule)]
    cross_fitted = fitter.cross_fitted_metrics(logits, gold)
    return rule, structs.replace(training, notes=notes, cross_fitted=cross_fitted)

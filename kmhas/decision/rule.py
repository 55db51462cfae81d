"""From logits to scores, and from scores to labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmhas.labels.space import LabelSpace
from kmhas.metrics.outcomes import Outcomes

DEFAULT_THRESHOLD = 0.5
MODES = {
    "independent": "every label whose score reaches its threshold",
    "strongest": (
        "the label whose odds most exceed its threshold's; unless that is the clean label, "
        "also every other harmful label that reaches its threshold"
    ),
    "cautious": "the harmful labels that reach their thresholds, and else the clean label",
    "weighted": "the class whose score is the largest multiple of its threshold",
    "gated": (
        "the clean label if it reaches its threshold; else the likeliest harmful label, and with "
        "sigmoids every other that reaches its threshold"
    ),
}


@dataclass(frozen=True)
class DecisionRule:
    space: LabelSpace
    thresholds: tuple[float, ...] | None = None  # one a label
    mode: str = "independent"

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError("the decision mode is unknown")
        if self.thresholds is not None and len(self.thresholds) != len(self.space):
            raise ValueError("there must be one threshold for each label")

    @property
    def is_plain(self) -> bool:
        """True if this is the rule that anyone would guess."""
        return self.mode == "independent" and set(self.threshold_array) == {DEFAULT_THRESHOLD}

    @property
    def threshold_array(self) -> np.ndarray:
        return np.array(self.thresholds or [DEFAULT_THRESHOLD] * len(self.space))

    def describe(self) -> str:
        if self.is_plain and not self.space.multilabel:
            return "the likeliest class"
        how = MODES[self.mode]
        if self.mode == "independent" and not self.space.multilabel:
            how = "the likeliest class that reaches its threshold, with harmful classes first"
        listed = ", ".join(f"{threshold:.3f}" for threshold in self.threshold_array)
        return f"{how} (thresholds, in the labels' order: {listed})"

    def scores(self, logits: np.ndarray) -> np.ndarray:
        logits = logits.astype(np.float64)
        if self.space.multilabel:
            return np.exp(-np.logaddexp(0, -logits))
        return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    def decide(self, scores: Any, as_array: Callable[[np.ndarray], Any] = np.asarray) -> Any:
        """[rows, labels], true for each label that a row is given.

        ONNX export traces this with torch tensors, so it uses only what torch and numpy share.
        """
        places, own = np.arange(len(self.space)), self.threshold_array
        constants = (places, own, places == self.space.clean_index, own == own.min())
        labels, thresholds, clean, lowest = map(as_array, constants)
        passing = scores >= thresholds

        def top(values: Any) -> Any:
            return values.argmax(axis=1)[:, None] == labels

        def has_any(flags: Any) -> Any:
            return flags.any(axis=1, keepdims=True)

        if self.mode == "independent":
            if self.space.multilabel:
                return passing
            # Scores are at most 1, so each bonus outranks all that follows it.
            return top(
                scores
                + 8.0 * (passing & ~clean)
                + 4.0 * passing
                + 2.0 * (lowest & ~has_any(passing))
            )
        if self.mode == "weighted":
            return top(scores / thresholds)
        if self.mode == "strongest":
            strongest = top(scores * (1 - thresholds) / (thresholds * (1 - scores) + 1e-30))
            harmful = (strongest | passing) & ~clean & ~has_any(strongest & clean)
        elif self.mode == "gated":
            harmful = top(
                (scores if self.space.multilabel else scores / thresholds) * ~clean - 1.0 * clean
            )
            harmful = (harmful | passing if self.space.multilabel else harmful) & ~clean
            harmful = harmful & ~has_any(passing & clean)
        else:
            harmful = passing & ~clean
            harmful = harmful if self.space.multilabel else harmful & top(scores * harmful)
        return harmful | (clean & ~has_any(harmful))

    def flags(self, scores: np.ndarray) -> np.ndarray:
        """[rows], true where a row is given any label but the clean one."""
        return self.space.harmful(self.decide(scores))

    def outcomes(self, scores: np.ndarray, gold: np.ndarray) -> Outcomes:
        return Outcomes(gold, self.decide(scores), scores, self.space.multilabel)

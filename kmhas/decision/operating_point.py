"""The trade-off between precision and recall for any harm, and the rule at a point on it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError


@dataclass(frozen=True)
class TradeOff:
    """One entry for each cut between two distinct scores, from the strictest to the laxest."""

    rule: DecisionRule
    cuts: np.ndarray  # a comment is flagged if its score of harm is over the cut
    flagged: np.ndarray  # rows
    true_positives: np.ndarray  # rows that are flagged and harmful

    @classmethod
    def of(cls, rule: DecisionRule, scores: np.ndarray, harmful: np.ndarray) -> Self:
        harm = rule.space.harm(scores)
        if harmful.all() or not harmful.any():
            raise KmhasError("tuning needs both harmful and harmless rows")
        levels, level_of = np.unique(-harm, return_inverse=True)
        cuts = (-levels + np.append(-levels[1:], 0)) / 2
        flagged, true_positives = (
            np.bincount(level_of, w).cumsum().astype(int) for w in (None, harmful)
        )
        return cls(rule, cuts, flagged, true_positives)

    @property
    def precision(self) -> np.ndarray:
        return self.true_positives / self.flagged

    @property
    def recall(self) -> np.ndarray:
        return self.true_positives / self.true_positives[-1]

    def point_for_precision(self, wanted: float) -> int:
        """The point with the most recall that has this precision, which must be in reach."""
        (enough,) = np.nonzero(self.precision >= wanted)
        return int(enough[self.true_positives[enough].argmax()])

    def point_for_recall(self, wanted: float) -> int:
        (enough,) = np.nonzero(self.recall >= wanted)
        return int(enough[0])

    def rule_at(self, point: int) -> DecisionRule:
        """The rule at this point. If there is a clean label, only its threshold changes."""
        cut, space = float(self.cuts[point]), self.rule.space
        if space.clean_index is None:
            return DecisionRule(space, (cut,) * len(space))
        thresholds = self.rule.threshold_array.tolist()
        thresholds[space.clean_index] = 1 - cut
        return replace(self.rule, thresholds=tuple(thresholds), mode="gated")

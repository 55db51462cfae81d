"""The six metrics as an `evaluate` metric that needs no network."""

from typing import Any

import numpy as np
from datasets import Features, List, Value

from kmhas.metrics.evaluate_package import Metric, MetricInfo
from kmhas.metrics.outcomes import Outcomes
from kmhas.metrics.records import Metrics
from kmhas.metrics.scores import compute_metrics


class SixMetrics(Metric):
    """F1 (macro, micro, weighted), exact match, the paper's AUC, Hamming loss and ROC AUC.

    `predictions` are probabilities, [rows, labels]. `references` are class ids, or 0/1 rows for a
    multi-label task. `compute` also takes `decisions`, 0/1 rows that replace the default rule
    (the likeliest class, or every label scored 0.5 or more).
    """

    def __init__(self, multilabel: bool = True) -> None:
        self.multilabel = multilabel
        # In memory, because parallel jobs would wait on each other's cache locks.
        super().__init__(keep_in_memory=True)

    def _info(self) -> Any:
        number = Value("float64")  # an integer feature would silently truncate a wrong input
        references = List(number) if self.multilabel else number
        return MetricInfo(
            description="The six metrics of the K-MHaS paper, and ROC AUC.",
            citation="Lee et al. 2022, K-MHaS: A Multi-label Hate Speech Detection Dataset",
            features=Features({"predictions": List(number), "references": references}),
        )

    def _compute(self, predictions: Any, references: Any, decisions: Any = None) -> Metrics:
        scores, gold = np.array(predictions[:]), np.array(references[:])
        if not scores.size:
            raise ValueError("there are no rows to score")
        if not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("predictions must be probabilities: apply sigmoid or softmax first")
        classes = np.arange(scores.shape[1])
        if not np.isin(gold, (0, 1) if self.multilabel else classes).all():
            raise ValueError("references must be 0/1 rows if multilabel, and class ids if not")
        if self.multilabel:
            default = scores >= 0.5
        else:
            gold, default = gold[:, None] == classes, scores.argmax(1)[:, None] == classes
        predicted = default if decisions is None else np.asarray(decisions, dtype=bool)
        return compute_metrics(Outcomes(gold.astype(bool), predicted, scores, self.multilabel))

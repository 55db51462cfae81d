"""The K-MHaS paper's six metrics, and the true ROC AUC."""

import numpy as np

from kmhas.config import METRICS
from kmhas.metrics.outcomes import Outcomes, auc_columns
from kmhas.metrics.records import Metrics


def compute_metrics(outcomes: Outcomes) -> Metrics:
    from sklearn.metrics import roc_auc_score  # slow to import

    if not len(outcomes):
        return dict.fromkeys(METRICS)
    six = metrics_from_counts(outcomes, np.ones((1, len(outcomes))))
    metrics = {name: None if np.isnan(value) else float(value) for name, (value,) in six.items()}
    columns = auc_columns(outcomes.gold.shape[1], outcomes.multilabel)
    truth, scores = outcomes.gold[:, columns].ravel(), outcomes.scores[:, columns].ravel()
    is_defined = truth.any() and not truth.all()
    return metrics | {"roc_auc": float(roc_auc_score(truth, scores)) if is_defined else None}


def metrics_from_counts(kinds: Outcomes, counts: np.ndarray) -> dict[str, np.ndarray]:
    """The six metrics, [resamples] each, given how often each row occurs: [resamples, rows]."""
    gold, predicted = kinds.gold, kinds.predicted
    right = (gold == predicted).all(axis=1, keepdims=True)
    flags = np.hstack([gold & predicted, gold, predicted, right, np.ones_like(right)])
    # One product in fp32 is quick, and exact for up to 16 million rows.
    sums = (counts.astype(np.float32, copy=False) @ flags.astype(np.float32)).astype(np.float64)
    (hits, support, predicted_counts), rows = np.hsplit(sums[:, :-2], 3), sums[:, -1]
    f1_denominator = support + predicted_counts  # [resamples, labels]
    f1 = 2 * hits / np.maximum(f1_denominator, 1)
    # Of exclusive classes, macro F1 averages only those that occur.
    averaged = gold.shape[1] if kinds.multilabel else (f1_denominator > 0).sum(axis=1)
    exact = sums[:, -2] / rows
    wrong_labels = (f1_denominator - 2 * hits).mean(axis=1) / rows

    columns = auc_columns(gold.shape[1], kinds.multilabel)
    true, positives, predicted_positives = (
        part[:, columns].sum(axis=1) for part in (hits, support, predicted_counts)
    )
    negatives = rows * gold[:, columns].shape[1] - positives
    # The paper takes its AUC over the 0/1 decisions, not over the scores.
    with np.errstate(invalid="ignore"):
        auc = (true / positives + 1 - (predicted_positives - true) / negatives) / 2
    return {
        "f1_macro": f1.sum(axis=1) / averaged,
        "f1_micro": 2 * hits.sum(axis=1) / np.maximum(f1_denominator.sum(axis=1), 1),
        "f1_weighted": (f1 * support).sum(axis=1) / np.maximum(support.sum(axis=1), 1),
        "exact_match": exact,
        "auc": auc,
        "hamming_loss": wrong_labels if kinds.multilabel else 1 - exact,
    }


def improves(metric: str, value: float | None, best: float | None) -> bool:
    """A tie counts, so that of equal epochs the better-trained one is kept."""
    if value is None or best is None:
        return best is None
    return value <= best if metric.endswith("loss") else value >= best

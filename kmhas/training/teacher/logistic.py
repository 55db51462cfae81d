"""Logistic regression on features scaled by naive Bayes ratios (Wang and Manning, 2012).

It minimises what scikit-learn's liblinear solver does. That solver copies the features twice for
each label; here the ratios scale the weights instead, so all the labels share one matrix.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from kmhas.background import raise_if_cancelled

PRIOR_ROWS = 2  # how far an n-gram's counts are pulled towards the label's frequency
INVERSE_PENALTY = 0.1
BIAS_FEATURE = 10  # the bias is penalised too, and less so when its feature is larger
TOLERANCE = 1e-3  # of the gradient's norm, against its norm at the start
DIAGONAL_SHARE = 0.1  # with the Hessian's whole diagonal, it takes twice the iterations
MOST_NEWTON_STEPS, MOST_HALVINGS = 30, 20


def fit_label(
    presence: sparse.csr_matrix, has_label: np.ndarray, solver: Callable | None = None
) -> tuple[np.ndarray, float]:
    """Each column's weight, and the bias."""
    frequency = (has_label.sum() + 0.5) / (len(has_label) + 1)
    prior = float(np.log(frequency / (1 - frequency)))
    if has_label.all() or not has_label.any() or not presence.nnz:
        return np.zeros(presence.shape[1], np.float32), prior
    targets = has_label.astype(np.float32)
    positives, negatives = presence.T @ targets, presence.T @ (1 - targets)
    used = positives + negatives > 0
    positives = positives + PRIOR_ROWS * frequency
    negatives = negatives + PRIOR_ROWS * (1 - frequency)
    ratios = np.log(positives / positives[used].sum()) - np.log(negatives / negatives[used].sum())
    scales = np.append(ratios, BIAS_FEATURE).astype(np.float32)
    weights = (solver or _newton)(presence, scales, targets, prior) * scales
    return weights[:-1], float(weights[-1])


def _newton(
    presence: sparse.csr_matrix, scales: np.ndarray, targets: np.ndarray, prior: float
) -> np.ndarray:
    """Newton's method, with conjugate gradients for each step. The last weight is the bias."""

    def logits_of(weights: np.ndarray) -> np.ndarray:
        scaled = weights * scales
        return presence @ scaled[:-1] + scaled[-1]

    def by_feature(by_row: np.ndarray) -> np.ndarray:
        return np.append(presence.T @ by_row, by_row.sum()) * scales * INVERSE_PENALTY

    def cost(weights: np.ndarray, logits: np.ndarray) -> float:
        losses = np.logaddexp(0, logits) - targets * logits
        return INVERSE_PENALTY * losses.sum(dtype=float) + np.square(weights).sum(dtype=float) / 2

    def newton_step(gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        diagonal, shape = 1 + DIAGONAL_SHARE * by_feature(curvature) * scales, (len(scales),) * 2
        hessian = LinearOperator(
            shape, lambda v: v + by_feature(curvature * logits_of(v)), dtype="f"
        )
        preconditioner = LinearOperator(shape, lambda v: v / diagonal, dtype="f")
        return cg(hessian, -gradient, rtol=0.3, M=preconditioner)[0]

    weights, first_norm = np.zeros_like(scales), None
    weights[-1] = prior / BIAS_FEATURE
    logits = logits_of(weights)
    for _ in range(MOST_NEWTON_STEPS):
        raise_if_cancelled()
        scores = expit(logits)
        gradient = weights + by_feature(scores - targets)
        norm = np.linalg.norm(gradient)
        first_norm = first_norm or norm
        if norm <= TOLERANCE * first_norm:
            break
        step, before = newton_step(gradient, scores * (1 - scores)), cost(weights, logits)
        change = logits_of(step)
        for _ in range(MOST_HALVINGS):
            if cost(weights + step, logits + change) < before:
                break
            step, change = step / 2, change / 2
        weights, logits = weights + step, logits + change
    return weights

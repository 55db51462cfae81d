"""Naive Bayes and linear models on counts of words or of character n-grams."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

from kmhas.errors import KmhasError

NEVER = -30.0  # the logit of a label that training never saw

Logits = Callable[[list[str]], np.ndarray]


def fit_linear(
    method: str, texts: list[str], gold: np.ndarray, multilabel: bool, seed: int
) -> Logits:
    """The word models keep scikit-learn's defaults, as OTAM's authors did."""
    if method == "char-ngram":
        features = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True, min_df=2
        )
    else:
        features = CountVectorizer() if method.endswith("bow") else TfidfVectorizer()
    try:
        rows = features.fit_transform(texts)
    except ValueError as error:
        raise KmhasError(f"method={method} finds no features in this text: {error}") from error

    def fit(classes: np.ndarray, count: int) -> Callable[[Any], np.ndarray]:
        if method.startswith("nb"):
            return _fit(MultinomialNB(), rows, classes, count)
        balance = "balanced" if method == "char-ngram" else None
        return _fit(LinearSVC(class_weight=balance, random_state=seed), rows, classes, count)

    if not multilabel:
        model = fit(gold.argmax(axis=1), gold.shape[1])
        return lambda texts: model(features.transform(texts))
    models = [fit(has.astype(int), 2) for has in gold.T]

    def logits(texts: list[str]) -> np.ndarray:
        transformed = features.transform(texts)
        return np.hstack([np.diff(model(transformed)) for model in models])

    return logits


def _fit(model: Any, rows: Any, classes: np.ndarray, count: int) -> Callable[[Any], np.ndarray]:
    """A function from features to [rows, count] logits, whichever classes occurred."""
    seen = np.unique(classes)
    if len(seen) > 1:
        model.fit(rows, classes)

    def logits(features: Any) -> np.ndarray:
        result = np.full((features.shape[0], count), NEVER)
        if len(seen) == 1:
            result[:, seen] = 0
        elif isinstance(model, MultinomialNB):
            result[:, seen] = model.predict_log_proba(features)
        else:
            margins = model.decision_function(features)
            result[:, seen] = np.stack([0 * margins, margins], 1) if margins.ndim == 1 else margins
        return result

    return logits

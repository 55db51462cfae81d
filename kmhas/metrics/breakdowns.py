"""The K-MHaS paper's breakdowns (its Tables 6 to 12), and scores for each label."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from kmhas.metrics.intervals import intervals
from kmhas.metrics.outcomes import Outcomes
from kmhas.metrics.records import AnyHarm, Combination, LabelScores, Part, Slice
from kmhas.metrics.scores import compute_metrics

COMBINATIONS_SHOWN = {2: 10, 3: 10, 4: 5}  # by their size, as in the paper
CALIBRATION_BINS = 15


def _part(outcomes: Outcomes) -> Part:
    return Part(len(outcomes), compute_metrics(outcomes))


def by_label(outcomes: Outcomes, names: Sequence[str]) -> dict[str, LabelScores]:
    from sklearn.metrics import precision_recall_fscore_support  # slow to import

    columns = precision_recall_fscore_support(
        outcomes.gold, outcomes.predicted, average=None, zero_division=np.nan
    )

    def defined(value: float) -> float | None:
        return None if np.isnan(value) else float(value)

    return {
        name: LabelScores(defined(precision), defined(recall), defined(f1), int(support))
        for name, precision, recall, f1, support in zip(names, *columns, strict=True)
    }


def by_label_count(outcomes: Outcomes) -> dict[str, Part]:
    """As in the paper, the clean label counts as one label."""
    counts = outcomes.gold.sum(axis=1)
    return {str(count): _part(outcomes.where(counts == count)) for count in np.unique(counts)}


def by_combination(outcomes: Outcomes, names: Sequence[str]) -> dict[str, list[Combination]]:
    """The most frequent pairs, triplets and quadruplets, each on the rows with just those."""
    counts = outcomes.gold.sum(axis=1)
    parts = {}
    for size, shown in COMBINATIONS_SHOWN.items():
        sized = outcomes.where(counts == size)
        frequent = Counter(map(tuple, sized.gold.tolist())).most_common(shown)
        parts[str(size)] = [
            Combination(
                rows,
                compute_metrics(sized.where((sized.gold == flags).all(axis=1))),
                labels=list(compress(names, flags)),
            )
            for flags, rows in frequent
        ]
    return parts


def hate_against_not(binary: Outcomes) -> dict[str, Part]:
    """`binary` has two classes, of which the second is any harm."""
    gold = binary.gold[:, 1]
    return {
        "overall": _part(binary),
        "hate": _part(binary.where(gold)),
        "not_hate": _part(binary.where(~gold)),
    }


def any_harm(binary: Outcomes) -> AnyHarm:
    gold, predicted = binary.gold[:, 1], binary.predicted[:, 1]
    caught = int((gold & predicted).sum())
    precision, recall = (caught / int(of.sum()) if of.any() else None for of in (predicted, gold))
    return AnyHarm(precision, recall, float(predicted.mean()))


def by_value(outcomes: Outcomes, values: Sequence[str]) -> dict[str, Slice]:
    """The rows of each value by themselves, the commonest first."""
    column = np.array(values, dtype=object)
    parts = {value: outcomes.where(column == value) for value, _ in Counter(values).most_common()}
    return {
        v: Slice(len(part), compute_metrics(part), intervals(part)) for v, part in parts.items()
    }


def calibration_error(outcomes: Outcomes) -> float:
    """The mean gap between a score and how often such scores come true.

    It is over every label's score for a multi-label task, and else over the top class's.
    """
    scores, hits = outcomes.scores, outcomes.gold
    if not outcomes.multilabel:
        scores, hits = scores.max(axis=1), hits[np.arange(len(hits)), scores.argmax(axis=1)]
    bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int).ravel()
    return float(np.abs(np.bincount(bins, (scores - hits).ravel())).sum() / scores.size)

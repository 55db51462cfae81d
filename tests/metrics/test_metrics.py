"""The metrics and breakdowns, on cases worked out by hand."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, hamming_loss, roc_auc_score

from kmhas.labels.space import LabelSpace
from kmhas.metrics import breakdowns
from kmhas.metrics.intervals import intervals, paired_p_values
from kmhas.metrics.metric import SixMetrics
from kmhas.metrics.outcomes import Outcomes
from kmhas.metrics.records import LabelScores
from kmhas.metrics.scores import metrics_from_counts
from kmhas.reporting.report import summarise
from tests.standins import ROOT

NAMES = ("a", "b", "unused", "clean")
GOLD = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 1]], dtype=bool)
SCORES = np.array([[0.9, 0, 0, 0], [0.9, 0.4, 0, 0], [0.9, 0.8, 0, 0], [0, 0.6, 0, 0.3]])
CASE = Outcomes(GOLD, SCORES >= 0.5, SCORES, multilabel=True)


def test_the_six_metrics_of_a_multilabel_case():
    # a: 3 hits. b: a hit, a miss and a false alarm. clean: a miss.
    assert SixMetrics().compute(predictions=SCORES, references=GOLD.astype(int)) == pytest.approx(
        {
            "f1_macro": (1 + 0.5 + 0 + 0) / 4,
            "f1_micro": 8 / 11,
            "f1_weighted": (3 * 1 + 2 * 0.5) / 6,
            "exact_match": 0.5,
            "auc": (4 / 6 + 9 / 10) / 2,
            "hamming_loss": 3 / 16,
            "roc_auc": 58 / 60,
        }
    )


def test_single_label_macro_f1_averages_only_the_classes_that_occur():
    scores = [[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.1, 0.8, 0.1]]
    metrics = SixMetrics(multilabel=False).compute(predictions=scores, references=[0, 1, 1])
    assert (metrics["f1_macro"], metrics["hamming_loss"]) == pytest.approx((2 / 3, 1 / 3))


def test_binary_auc_is_the_mean_of_the_two_recalls():
    scores = [[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]]
    metrics = SixMetrics(multilabel=False).compute(predictions=scores, references=[0, 0, 0, 1])
    assert (metrics["auc"], metrics["roc_auc"]) == pytest.approx(((2 / 3 + 1) / 2, 1))


@pytest.mark.parametrize(
    ("predictions", "references"), [([[2.5, -1.0]], [[1, 0]]), ([[0.5, 0.5]], [[0.7, 0]]), ([], [])]
)
def test_logits_soft_references_and_no_rows_are_refused(predictions, references):
    with pytest.raises(ValueError, match=r"must be|no rows"):
        SixMetrics().compute(predictions=predictions, references=references)


def test_the_real_evaluate_package_is_found_from_the_checkout_s_root():
    code = (
        "import sys; from kmhas.metrics.metric import SixMetrics;"
        "assert 'torch' not in sys.modules;"
        "import evaluate; assert issubclass(SixMetrics, evaluate.Metric) and evaluate.combine"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_breakdowns():
    assert breakdowns.by_label(CASE, NAMES)["b"] == LabelScores(0.5, 0.5, 0.5, support=2)
    assert breakdowns.by_label(CASE, NAMES)["unused"].f1 is None
    counts = breakdowns.by_label_count(CASE)
    assert {key: part.rows for key, part in counts.items()} == {"1": 2, "2": 2}
    assert counts["1"].metrics["f1_micro"] == 0.5
    (pair,) = breakdowns.by_combination(CASE, NAMES)["2"]
    assert (pair.labels, pair.rows) == (["a", "b"], 2)
    assert pair.metrics["f1_macro"] == pytest.approx((1 + 2 / 3) / 4)
    binary = summarise(CASE, LabelSpace(tuple("abcd"), True, "d")).hate_against_not
    assert [binary[key].metrics["exact_match"] for key in binary] == [0.75, 1, 0]
    assert binary["hate"].metrics["auc"] is None
    assert breakdowns.calibration_error(CASE) == pytest.approx((0.3 + 0.6 + 0.2 + 0.6 + 0.7) / 16)


@given(st.integers(0, 999), st.integers(2, 5), st.booleans())
def test_metrics_from_counts_equal_scikit_learn_s_on_the_resampled_rows(seed, labels, multilabel):
    rng = np.random.default_rng(seed)
    scores = rng.random((2, 12, labels))
    flags = scores > 0.6 if multilabel else scores == scores.max(axis=2, keepdims=True)
    outcomes, counts = Outcomes(*flags, scores[1], multilabel), rng.multinomial(12, [1 / 12] * 12)
    gold, predicted = (own.repeat(counts, axis=0) for own in flags)
    pair = (gold, predicted) if multilabel else (gold.argmax(axis=1), predicted.argmax(axis=1))
    wanted = {
        f"f1_{kind}": f1_score(*pair, average=kind, zero_division=0)
        for kind in ("macro", "micro", "weighted")
    }
    wanted |= {"exact_match": accuracy_score(*pair), "hamming_loss": hamming_loss(*pair)}
    first = 1 if labels == 2 and not multilabel else 0
    truth, said = gold[:, first:].ravel(), predicted[:, first:].ravel()
    wanted["auc"] = roc_auc_score(truth, said) if len(set(truth)) == 2 else np.nan
    ours = {name: value for name, (value,) in metrics_from_counts(outcomes, counts[None]).items()}
    assert ours == pytest.approx(wanted, nan_ok=True)


def right_on(rows):
    gold = np.tile([True, False], (1000, 1))
    predicted = np.where(np.isin(np.arange(1000), rows)[:, None], gold, ~gold)
    return Outcomes(gold, predicted, predicted * 1.0, multilabel=False)


def test_an_accuracy_s_interval_is_the_binomial_one():
    margin = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    bounds = intervals(right_on(range(800)))["exact_match"]
    assert bounds == pytest.approx([0.8 - margin, 0.8 + margin], abs=0.003)


def test_the_paired_test_tells_a_steady_gain_from_a_chance_one():
    systems = [[right_on(rows)] for rows in (range(800), range(812), range(188, 1000))]
    same, steady, chance = paired_p_values(systems, 0, "exact_match")
    assert same == 1 and steady < 0.01 and chance > 0.3

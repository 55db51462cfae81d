import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import f1_score, precision_recall_curve

from kmhas.decision.fitting import Fitter, fit_calibration, fit_rule, rule_for_macro_f1
from kmhas.decision.operating_point import TradeOff
from kmhas.decision.rule import DecisionRule
from kmhas.labels.space import BINARY, KMHAS, TERNARY, LabelSpace
from tests.standins import run_config

SPACE = LabelSpace(("a", "b", "clean"), multilabel=True, clean="clean")


@given(
    arrays(float, (20, 9), elements=st.floats(0, 1)),
    st.tuples(*[st.floats(0.05, 0.95)] * 9),
    st.sampled_from(["strongest", "cautious", "gated"]),
)
def test_a_prediction_is_never_empty_and_never_both_clean_and_hateful(scores, thresholds, mode):
    decided = DecisionRule(KMHAS, thresholds, mode).decide(scores)
    assert (decided[:, 8] != decided[:, :8].any(axis=1)).all()


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [
        ("independent", [[], ["a", "clean"], ["a", "b"], ["b"]]),
        ("strongest", [["a"], ["clean"], ["a", "b"], ["b"]]),
        ("cautious", [["clean"], ["a"], ["a", "b"], ["b"]]),
    ],
)
def test_each_mode(mode, wanted):
    scores = np.array([[0.4, 0.0, 0.2], [0.6, 0.0, 0.9], [0.9, 0.3, 0.1], [0.0, 0.4, 0.45]])
    assert SPACE.named(DecisionRule(SPACE, (0.5, 0.2, 0.5), mode).decide(scores)) == wanted


def test_two_steps_call_a_comment_biased_even_if_neither_kind_leads():
    scores = np.array([[0.25, 0.35, 0.4], [0.3, 0.1, 0.6]])
    assert TERNARY.named(DecisionRule(TERNARY, mode="gated").decide(scores)) == [
        ["offensive"],
        ["none"],
    ]


def test_class_weights_raise_macro_f1():
    logits, gold = simulated(TERNARY)
    plain, scores = DecisionRule(TERNARY), DecisionRule(TERNARY).scores(logits)
    before, after = (
        f1_score(gold, rule.decide(scores), average="macro")
        for rule in (plain, rule_for_macro_f1(scores, gold, TERNARY))
    )
    assert after > before + 0.02


@given(
    st.lists(st.tuples(st.integers(1, 9), st.booleans()), max_size=30),
    st.sampled_from([SPACE, TERNARY]),
)
def test_the_trade_off_is_scikit_learn_s_and_each_point_s_rule_meets_it(rows, space):
    tenths, harmful = map(np.array, zip(*rows, (5, True), (4, False), strict=True))
    scores = np.stack([tenths * 0.07, tenths * 0.03, 1 - tenths / 10], axis=1)
    trade_off = TradeOff.of(DecisionRule(space), scores, harmful)
    precision, recall, _ = precision_recall_curve(harmful, tenths)
    assert trade_off.precision == pytest.approx(precision[-2::-1])
    assert trade_off.recall == pytest.approx(recall[-2::-1])
    for point, count in enumerate(trade_off.flagged):
        assert space.harmful(trade_off.rule_at(point).decide(scores)).sum() == count


def test_tuning_keeps_a_softmax_s_class_weights():
    scores = np.array([[0.3, 0.4, 0.3], [0.05, 0.05, 0.9]])
    trade_off = TradeOff.of(
        DecisionRule(TERNARY, (0.2, 0.4, 0.4), "weighted"), scores, np.array([True, False])
    )
    assert TERNARY.named(trade_off.rule_at(0).decide(scores)) == [["hate"], ["none"]]


def test_a_softmax_obeys_its_thresholds():
    scores = np.array([[0.4, 0.6], [0.1, 0.9], [0.8, 0.2]])
    for thresholds, wanted in {
        (0.5, 0.5): [1, 1, 0],
        (0.5, 0.8): [0, 1, 0],
        (0.5, 0.1): [1, 1, 1],
    }.items():
        assert DecisionRule(BINARY, thresholds).decide(scores).argmax(axis=1).tolist() == wanted


def simulated(space, rows=20_000):
    """True logits, and labels drawn from them."""
    rng = np.random.default_rng(0)
    logits = rng.normal([-1, -5, 0], 1.5, (rows, 3))
    if space.multilabel:
        return logits, rng.random((rows, 3)) < DecisionRule(space).scores(logits)
    return logits, (logits + rng.gumbel(size=(rows, 3))).argmax(axis=1)[:, None] == np.arange(3)


@pytest.mark.parametrize("space", [SPACE, TERNARY])
def test_calibration_undoes_overconfidence(space):
    logits, gold = simulated(space)
    overconfident, scores = 2 * logits + [1, 0, 0], DecisionRule(space).scores
    calibrated = fit_calibration(overconfident, gold, space)(overconfident)
    assert np.abs(scores(calibrated) - scores(logits)).mean() < 0.01


def test_a_rare_label_gets_a_lower_threshold_and_an_absent_one_the_default():
    logits, gold = simulated(SPACE)
    gold[:, 0] = False
    absent, rare, common = fit_rule(DecisionRule(SPACE).scores(logits), gold, SPACE).thresholds
    assert absent == 0.5 and rare < common < 0.5


@pytest.mark.parametrize("space", [LabelSpace(tuple("abc"), True), TERNARY])
def test_thresholds_reach_a_wanted_precision(space):
    logits, gold = simulated(space)
    _, rule = Fitter(
        space, run_config("recipe=paper", "recipe.wanted_precision=0.9").recipe, False
    ).fit(logits, gold)
    flagged = space.harmful(rule.decide(rule.scores(logits)))
    assert flagged.sum() > 100 and space.harmful(gold)[flagged].mean() == pytest.approx(
        0.9, abs=0.005
    )

"""The n-gram teacher: its model, its attributions for each token, and its phrases."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from kmhas.errors import KmhasError
from kmhas.labels.space import LabelSpace
from kmhas.model.encoders import load_tokenizer
from kmhas.model.heads import from_one_against_rest, squared_errors
from kmhas.training.teacher import ngrams
from kmhas.training.teacher.fitting import DatasetOptions, TrainingRows, build_dataset
from kmhas.training.teacher.logistic import fit_label
from tests.standins import encoder_config, run_config, train

FILLERS = ["오늘 기사", "정말 좋은 사람", "이 나라", "그 사람 말", "기사 정말 나라"]
# The first label follows a common word, and the second a word that three rows have.
TEXTS = [*FILLERS * 20, *(f"{t} 바보" for t in FILLERS * 8), *(f"지역 {t}" for t in FILLERS[:3])]
GOLD = np.array([["바보" in text, "지역" in text] for text in TEXTS])


@pytest.fixture
def tokenizer(encoder):
    return load_tokenizer(encoder_config(encoder))


def taught(tokenizer, texts=TEXTS, gold=GOLD, max_length=32, disguised_share=0.0):
    space, recipe = LabelSpace(tuple("abc")[: gold.shape[1]], True), run_config().recipe
    recipe = replace(recipe, disguised_share=disguised_share)
    options = DatasetOptions.from_recipe(recipe, max_length, {})
    return build_dataset(TrainingRows(texts, gold, {}, space), tokenizer, options)


@given(st.lists(st.tuples(st.text("aAb가 \n", max_size=9), st.booleans()), min_size=1, max_size=9))
def test_a_text_s_evidence_adds_up_to_its_logit_on_scikit_learn_s_n_grams(rows):
    rows = [*rows, ("ab", True), ("ab a", False)]
    texts, gold = [text for text, _ in rows], np.array([[label] for _, label in rows])
    characters = ngrams.Characters.of(texts)
    model = ngrams.NgramModel.fit(characters, gold)
    attributions, biases = model.attributions([characters.starts])

    vectorizer = CountVectorizer(analyzer="char_wb", ngram_range=(1, 4), min_df=2, binary=True)
    presence = vectorizer.fit_transform(texts).astype(np.float32)
    presence = presence[:, vectorizer.get_feature_names_out() != " "]
    weights, bias = fit_label(presence, gold[:, 0])
    assert (attributions + biases)[:, 0] == pytest.approx(presence @ weights + bias, abs=1e-4)


def test_the_solver_reaches_liblinear_s_weights():
    presence = CountVectorizer(analyzer="char", binary=True).fit_transform(TEXTS).astype(np.float32)
    has_label = GOLD[:, 0] ^ (np.arange(len(GOLD)) % 7 == 0)
    weights, bias = fit_label(presence, has_label)
    inside, outside = (presence.T @ rows + 2 * rows.mean() for rows in (has_label, ~has_label))
    ratios = np.log(inside / inside.sum() * outside.sum() / outside)
    theirs = LogisticRegression(C=0.1, solver="liblinear", intercept_scaling=10, tol=1e-8)
    theirs.fit(presence.multiply(ratios), has_label)
    assert [*weights, bias] == pytest.approx(
        [*theirs.coef_[0] * ratios, *theirs.intercept_], abs=0.005
    )


def test_a_disguised_word_carries_the_plain_word_s_evidence(tokenizer):
    examples = taught(tokenizer, max_length=64, disguised_share=0.3)
    totals = np.add.reduceat(examples.attributions, examples.sequences.starts)
    (plain, disguised), lengths = np.split(totals, 2), np.split(examples.sequences.lengths, 2)
    assert (lengths[0] != lengths[1]).mean() > 0.2
    assert (
        np.median(np.abs(disguised - plain)) < 1e-4
        and np.corrcoef(plain[:, 0], disguised[:, 0])[0, 1] > 0.9
    )
    drawn = examples.phrases.words.take(np.searchsorted(examples.phrases.cdf, [0.69, 0.71]))
    assert drawn.ids[0] < lengths[0].sum() < drawn.ids[-1]


@pytest.mark.parametrize("bidirectional", [False, True])
def test_evidence_lies_on_the_tokens_of_the_telling_word(tokenizer, bidirectional):
    tokenizer.bidirectional = bidirectional
    examples = taught(tokenizer)
    assert len(examples.attributions) == len(examples.sequences.ids)
    for label, word in enumerate(["바보", "지역"]):
        (ids,) = tokenizer.ids([word])
        inside = np.isin(examples.sequences.ids, ids[1:-1])
        assert (
            examples.attributions[inside, label].min()
            > 3 * examples.attributions[~inside, label].max()
        )


def test_text_that_is_cut_off_gives_no_evidence(tokenizer):
    examples = taught(tokenizer, max_length=8)
    totals = np.add.reduceat(examples.attributions, examples.sequences.starts)[:, 0]
    assert totals[TEXTS.index("이 나라 바보")] > 1 > totals[TEXTS.index("정말 좋은 사람 바보")]


def test_phrases_are_seeded_whole_words_and_give_a_rare_label_its_turn(tokenizer):
    examples = taught(tokenizer)
    phrases = examples.phrases.draw(300, [1, 2])
    assert (phrases.ids == examples.phrases.draw(300, [1, 2]).ids).all()
    rows = np.split(examples.sequences.ids[phrases.ids], phrases.starts[1:])
    assert {(row[0], row[-1]) for row in rows} == {tuple(*tokenizer.ids([""]))}
    words = " ".join(tokenizer.backend.decode(row.tolist()) for row in rows).split()
    assert set(words) == set(" ".join(TEXTS).split())
    assert words.count("지역") > 0.2 * len(words)
    assert taught(tokenizer, max_length=8).phrases.draw(300, [0]).lengths.max() == 8


@pytest.mark.parametrize("texts", [["가"], ["가", "나"], ["가 나", "", "\u200b", "가 나"]])
def test_a_corpus_with_nothing_to_count_still_has_a_teacher(tokenizer, texts):
    gold = np.array([[True, False, row % 2 == 0] for row in range(len(texts))])
    examples = taught(tokenizer, texts, gold, disguised_share=0.3)
    assert np.isfinite(examples.attributions).all() and examples.biases[0] > 0 > examples.biases[1]
    assert len(examples.phrases.draw(4, [0])) == 4


def test_a_softmax_gets_the_teacher_s_odds_and_ignores_a_shared_shift():
    logits = torch.from_numpy(from_one_against_rest(np.array([[1.5, -1.5]]), multilabel=False))
    assert logits.softmax(dim=1)[0, 0] == pytest.approx(1 / (1 + np.exp(-1.5)))
    assert squared_errors(logits + 7, logits, multilabel=False) == 0
    assert squared_errors(logits + 7, logits, multilabel=True) == 49


def test_a_taught_run_learns_more(encoder, tmp_path):
    without = ("recipe.teacher_evidence=0", "recipe.teacher_phrases=0")
    common = ("train.epochs=16", "recipe.repair_vocabulary=true")
    taught, untaught = (
        train(encoder, tmp_path / name, *common, *overrides)["splits"]["valid"]["metrics"]
        for name, overrides in (("taught", ()), ("untaught", without))
    )
    assert taught["f1_micro"] > untaught["f1_micro"] + 0.03


def test_comments_without_tokens_are_refused(tokenizer):
    with pytest.raises(KmhasError, match="blank"):
        tokenizer.check_fits(["\u200b", " "])

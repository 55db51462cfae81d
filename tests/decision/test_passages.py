"""Passages, spans and masks, with a model whose every answer is known."""

import re
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kmhas.decision.allowed import AllowedWords
from kmhas.decision.merging import merge_passages
from kmhas.decision.passages import LONGEST_SENTENCE, cut, size
from kmhas.decision.prediction import Predict
from kmhas.decision.rule import MODES, DecisionRule
from kmhas.decision.scanning import Reader, Scanner
from kmhas.labels.space import BINARY, TERNARY, LabelSpace
from kmhas.tables.markup import HTML, HTML_BREAKS
from kmhas.tables.offsets import Offsets, as_read
from kmhas.tables.text import prepare

SPACE = LabelSpace(("a", "b", "clean"), multilabel=True, clean="clean")
FILLER = "오늘은 하늘이 맑고 바람도 선선해서 걷기에 좋은 날입니다."
PIECES = [
    *(
        "바보",
        "멍청이",
        "하늘",
        "맑다",
        "word",
        "좋은하루보내시고건강하세요" * 3,
        "😀",
        "1.5",
        "\u0301",
    ),
    *(" ", "  ", "\n", "\r\n", "\u2028", ". ", "ㅋㅋㅋ", "…", "~", "\u200b", "\xa0", "\u1161"),
    *("\u1100", "\u0958", ",", "\t", " #"),
    *("<br>", "<b>", "</b>", "&quot;", "&#48148;", "&amp;lt;", "&no;", "http://a.kr/b"),
    unicodedata.normalize("NFD", "바보 각"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=120).map("".join)


def nfd(text):
    return unicodedata.normalize("NFD", text)


def insults(passages):
    """바보 is a and 멍청이 is b. 저리 and 가 are a together, and mild alone."""
    rows = []
    for text in (re.sub("[.\u200b]", "", own) for own in passages):
        a = 3 if "바보" in text else 2.5 * sum(w in text.split() for w in ("저리", "가")) - 4
        b = 2 if "멍청이" in text else -4
        rows.append([a, b, -max(a, b)])
    return np.array(rows, np.float32)


def said(text, allow=(), cleaning=False, cuts=True, model=insults, html=True):
    reader = Reader(cleaning, strip_html=html, cuts=cuts)
    scanner = Scanner(DecisionRule(SPACE), reader, model, AllowedWords(allow))
    return Predict(explain=True, spans=True, mask=True)([text], scanner)[0]


def passages(text):
    return [text[start:end] for start, end in cut(text)]


def shown(prediction):
    return [prediction.text[span.start : span.end] for span in prediction.spans]


@pytest.mark.parametrize(
    "end", [". ", ".", "ㅋㅋㅋ", " ㅠㅠ", "…", "~", "?!", "...", " ", '." ', ".\u200b "]
)
def test_sentences_end_as_commenters_end_them(end):
    found = passages(f"{FILLER} 이건 정말 아니다{end}{FILLER}")
    assert found == [FILLER, f"이건 정말 아니다{end}".strip(), FILLER]


@pytest.mark.parametrize("word", ["바.보", "바~보", "3.14", "www.a.kr", "1. 하늘", "바ㅋ보"])
def test_a_mark_within_a_word_ends_no_sentence(word):
    assert f"{word} {FILLER}" in passages(f"{FILLER} {word} {FILLER}")


@given(texts)
def test_passages_are_short_and_leave_nothing_out(text):
    covered = {place for start, end in cut(text) for place in range(start, end)}
    assert all(at in covered or not size(own.strip()) for at, own in enumerate(text))
    assert max(map(size, passages(text))) <= LONGEST_SENTENCE


@given(st.lists(st.sampled_from(["하늘", "구름과", "바람", "word", "좋은하루"]), min_size=80))
def test_any_three_words_in_a_row_share_a_window(words):
    text, places = " ".join(words), cut(" ".join(words))
    spans = [word.span() for word in re.finditer(r"\S+", text)]
    for (first, _), (_, last) in zip(spans, spans[2:], strict=False):
        assert any(start <= first and last <= end for start, end in places)


@given(texts, st.booleans(), st.booleans())
def test_offsets_lead_back_from_the_text_that_is_read(text, cleaning, html):
    html = HTML if html else HTML_BREAKS
    offsets = Offsets.of(text, cleaning, html)
    assert offsets.text == as_read(text, cleaning, html) and len(offsets.starts) == len(
        offsets.text
    )
    assert (np.diff(offsets.starts) >= 0).all() and (offsets.starts < offsets.ends).all()
    for word in re.finditer("멍청이|바보", offsets.text):
        assert word[0] in as_read(text[slice(*offsets.given(*word.span()))], cleaning, html)


def test_cleaning_keeps_line_breaks():
    assert prepare(" 가  나 \r\n\n 다다다다 http://a.kr\t", cleaning=True) == "가 나\n다다"
    text = f"{FILLER[:-3]}\n이 바보야아아아아\n{FILLER}"
    assert shown(said(text, cleaning=True)) == ["이 바보야아아아아"]


@pytest.mark.parametrize("space", [SPACE, TERNARY, BINARY, LabelSpace(("a", "b"), True)])
@given(arrays(np.float32, (6, 3), elements=st.floats(-3, 3, width=32)), st.sampled_from([*MODES]))
def test_a_text_is_flagged_if_and_only_if_a_passage_is(space, logits, mode):
    logits = logits[:, : len(space)]
    rule = DecisionRule(space, (0.2, 0.6, 0.4)[: len(space)], mode)
    merged = merge_passages(rule, logits, np.array([1, 5]))
    parts, whole = (space.harmful(rule.decide(rule.scores(own))) for own in (logits, merged))
    assert whole.tolist() == [parts[0], parts[1:].any()] and (merged[0] == logits[0]).all()


@pytest.mark.parametrize("gap", ["\n", " ", "<br>", "\u200b" * 500 + " "])
@pytest.mark.parametrize("count", [2, 1000])
def test_no_padding_lowers_an_insult_s_score(gap, count):
    text = gap.join([FILLER] * count + ["이 바보야!"] + [FILLER] * 2 + ["멍청이"])
    prediction = said(text)
    assert prediction.labels == ["a", "b"] and prediction.harm == said("바보").harm
    assert [span.labels for span in prediction.spans] == [["a"], ["b"]]
    assert prediction.masked == text.replace("바보야", "***").replace("멍청이", "***")


@pytest.mark.parametrize("insult", ["바\n보", "저리\n가", "바" + "\u200b" * 900 + "보"])
def test_an_insult_that_is_spread_out_is_read_as_one(insult):
    def model(parts):
        return insults([own.replace("바\n보", "바보") for own in parts])

    assert shown(said(f"{FILLER}\n{insult}\n{FILLER}", model=model)) == [insult]


@pytest.mark.parametrize(
    ("word", "masked"),
    [
        (nfd("바보"), "****"),
        ("바\u200b보", "***"),
        ("바<b>보</b>", "*<b>*</b>"),
        ("&#48148;보", "*" * 9),
        ("&quot;바.보&quot;", "&quot;***&quot;"),
    ],
)
def test_spans_and_masks_are_in_the_text_as_given(word, masked):
    before = f"😀&amp;<i>{nfd(FILLER)}</i>\r\n"
    prediction = said(f"{before}너 {word} 맞지<br>{FILLER}")
    assert shown(prediction) == [f"너 {word} 맞지"]
    assert prediction.masked == f"{before}너 {masked} 맞지<br>{FILLER}"


@given(texts, st.booleans(), st.booleans())
def test_a_masked_text_passes_and_differs_only_by_stars(text, cleaning, cuts):
    prediction = said(text, cleaning=cleaning, cuts=cuts)
    assert bool(prediction.spans) == prediction.flagged == (prediction.masked != text)
    assert all(a.end <= b.start for a, b in pairwise(prediction.spans))
    assert all(new in (old, "*") for old, new in zip(text, prediction.masked, strict=True))
    assert not said(prediction.masked, cleaning=cleaning, cuts=cuts).flagged
    assert all(text[word.start : word.end] == word.word for word in prediction.explanation)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("시민여러분,바보,안녕하세요", "시민여러분,**,안녕하세요"),
        ("좋은하루보내시고건강하바보세요모두들행복", "좋은하루보내시고건******모두들행복"),
        ("좋은\u3164아침\u3164바보", "좋은\u3164아침\u3164**"),
        ("<ruby>바보</ruby> [b]바보[/b]", "<ruby>**</ruby> [b]**[/b]"),
        ("<b>바보</b><br>오늘", "<b>**</b><br>오늘"),
    ],
)
@pytest.mark.parametrize("html", [True, False])
def test_a_mask_takes_the_insult_and_little_else(text, masked, html):
    assert said(text, html=html).masked == masked


def test_a_comparison_is_not_cut_from_what_it_says():
    sentence = "그 나라 사람들은 다른 지역 사람보다 훨씬 느긋하니까 얘네 마음 씀씀이가 넉넉하지"
    assert passages(f"{FILLER} {sentence}") == [FILLER, sentence]


def test_masking_goes_on_while_the_rest_offends_and_stops_when_no_word_is_left():
    assert said("바보 멍청이 너 저리 가").masked == "** *** 너 ** 가"
    assert said("가 나!", model=lambda parts: insults(["바보"] * len(parts))).masked == "* *!"


def test_two_insults_do_not_hide_each_other_in_an_explanation():
    words = said("바보 하늘 바보야").explanation
    assert [(word.word, word.weight) for word in words] == [("바보", 7), ("바보야", 7), ("하늘", 0)]


@pytest.mark.parametrize(
    ("allowed", "text", "masked"),
    [
        ("바보온달", "바보온달은 장군", None),
        ("바보온달", "영화바보온달전", None),
        ("바보온달", "바보온달 바보", "바보온달 **"),
        ("바보온달", "바보온달멍청이", "바보온달***"),
        ("바보", nfd("바보에게는!"), None),
        (nfd("바보  상자"), "바보 상자 꺼", None),
        ("바보 상자", "바보 꺼", "** 꺼"),
        ("바", "바보", "**"),
        ("바보", "바보ㅋㅋ 바\u200b보입니까", None),
        ("바보", "왕바보", "***"),
        ("바보 상자", "바보\xa0 상자", None),
        ("바보 상자", "왕바보 상자", "*** 상자"),
        ("TV바보", "tv<b>바보</b>", None),
    ],
)
def test_an_allowed_word_is_no_cause_and_shields_no_other(allowed, text, masked):
    prediction = said(text, allow=[allowed, ""])
    assert said(text).flagged and prediction.flagged == bool(masked) == bool(prediction.spans)
    assert prediction.masked == (masked or text)


def test_leaving_out_an_allowed_word_raises_no_flag():
    def model(parts):
        return insults([own.replace("멍청이 아님", "") for own in parts])

    assert not said("멍청이 아님", allow=["아님"], model=model).flagged


@pytest.mark.parametrize("gap", ["", " ", "\n", ". "])
def test_the_text_that_is_scored_grows_linearly(gap):
    def scored(words):
        rng, read = np.random.default_rng(0), []
        syllables = map(chr, rng.integers(ord("각"), ord("닣"), words))
        text = gap.join("바보" if n % 50 == 0 else own * 3 for n, own in enumerate(syllables))
        said(text, model=lambda parts: read.extend(parts) or insults(parts))
        return sum(map(len, read)) / len(text)

    assert scored(10_000) < 1.2 * scored(1000) < 8

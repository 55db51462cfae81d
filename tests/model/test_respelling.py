"""Undoing disguised spelling in the tokenizer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from kmhas.model.encoders import load_tokenizer
from kmhas.model.repair import extend_tokenizer
from kmhas.model.respelling import respelling_rules
from tests.standins import encoder_config, read_jsonl


@pytest.fixture(scope="module")
def tokenizer(encoder):
    return extend_tokenizer(load_tokenizer(encoder_config(encoder)), respelling_rules(), None)


@pytest.fixture(scope="module")
def read(tokenizer):
    return tokenizer.backend.normalizer.normalize_str


@pytest.mark.parametrize(
    ("disguised", "plain"),
    [
        ("ㅂㅏ보", "바보"),
        ("이 ㅁㅓㅇㅊㅓㅇ이", "이 멍청이"),
        ("멍청ㅇㅣ 같은", "멍청이 같은"),
        ("ㅅㅣㅂㅏㄹ", "시발"),
        ("바\u200b보\u2060야", "바보야"),
        ("질병\u3164신고", "질병 신고"),
    ],
)
def test_a_disguised_word_reads_as_it_was_written(read, disguised, plain):
    assert read(disguised) == read(plain)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "오후3시발",
            "오후3시~발표",
            "질병·신고",
            "중2병",
            "고3학생",
            "제2의",
            "했음.보지도",
            "a.b 1.5",
        ),
        *(
            "ㅋㅋㅠ",
            "ㅋㅠ",
            "ㅎㅜ",
            "ㅡㅅㅡ",
            "ㅠㅅㅠ",
            "ㅇㅅㅇ",
            "ㅜㅁㅜ진짜",
            "ㅅㅂㅗ",
            "ㅅㅂ ㅡㅡ",
            "좋다ㅋㅣ",
        ),
        *("ㄱㅏ", "모음ㅏ", "ㅇㅇㅏ그래"),
    ],
)
def test_ordinary_writing_is_left_alone(read, encoder, text):
    own = load_tokenizer(encoder_config(encoder)).backend.normalizer
    assert read(text) == own.normalize_str(text)


@given(
    st.text(
        st.characters(min_codepoint=ord("가"), max_codepoint=ord("힣"))
        | st.sampled_from("0123.·~-_ ㅋㅎㅠㅜㅡㅅㅇ")
    )
)
def test_syllables_digits_marks_and_emoticons_are_never_rewritten(read, text):
    assert read(text) == text


@given(st.text("바보ㅂㅏㅇㅠ1. \u200b\u3164\u0301é\u1100\uf9e1😀", max_size=12))
def test_any_text_has_one_start_for_each_token(tokenizer, text):
    sequences, starts = tokenizer.encode_with_starts([text], 8)
    assert sequences.ids.tolist() == tokenizer.encode([text], 8).ids.tolist()
    assert len(starts) == len(sequences.ids) and starts.max() <= len(text)


def test_stock_tools_undo_them_too_and_a_second_run_adds_no_steps(run):
    stock = AutoTokenizer.from_pretrained(run / "model")
    assert stock("ㅂㅏ보")["input_ids"] == stock("바보")["input_ids"]
    saved = load_tokenizer(encoder_config(run / "model"))
    assert extend_tokenizer(saved, [], None).backend.to_str() == saved.backend.to_str()


@given(st.lists(st.text("바보시 ㅂㅅㅇㅋㅏㅣㅠㅡㅗa.\n\u200b\u3164\u1107\u1161\u11ab", max_size=8)))
def test_skipping_the_rules_changes_no_token(tokenizer, texts):
    texts = [*texts, "[SEP] 바보 ㅋㅋㅠ", "ㅂㅏ보"]
    ours = tokenizer._encodings(texts, Tokenizer.encode_batch)
    wanted = tokenizer.backend.encode_batch(texts)
    assert tokenizer._without_rules is not None
    assert [(e.ids, e.offsets) for e in ours] == [(e.ids, e.offsets) for e in wanted]


@pytest.mark.parametrize("name", ["mbert", "kobert", "koelectra-small-v3"])
def test_skipping_the_rules_changes_no_token_of_real_comments(real, name):
    folder = real / "encoders" / name
    tokenizer = extend_tokenizer(load_tokenizer(encoder_config(folder)), respelling_rules(), None)
    texts = [row["text"] for row in read_jsonl(folder / "golden.jsonl")]
    assert tokenizer._without_rules is not None
    assert list(tokenizer.ids(texts)) == [e.ids for e in tokenizer.backend.encode_batch(texts)]

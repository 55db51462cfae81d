"""Files as R, databases, Prodigy and labelling models write them, and HTML in comments."""

import gzip
import html
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmhas import load
from kmhas.corpora.own import read_own
from kmhas.errors import KmhasError
from kmhas.tables.markup import without_html
from tests.standins import data_config, predictions_of, scores_of, train

ROWS = [("좋은 글", "정상"), ('너 "바보", 맞지', "욕설"), ("C:\\ 폴더 \\(^o^)/", "정상")]


def read(name, content=None, **settings):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_own(data_config("files", train=str(name), **settings), {}, None)


def rows_of(corpus):
    labels = corpus.space.named(corpus.gold("train", corpus.space))
    return [(text, ",".join(own)) for text, own in zip(corpus.texts("train"), labels, strict=True)]


def json_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize("inner", ["csv", "jsonl", "json"])
def test_gzip_reads_as_what_it_holds_and_a_cut_one_is_refused(inner):
    records = [{"text": text, "label": label} for text, label in ROWS]
    table = "".join(
        f'"{t.replace('"', '""')}",{label}\n' for t, label in [("text", "label"), *ROWS]
    )
    content = {"csv": table, "jsonl": json_lines(*records), "json": json.dumps(records)}[inner]
    packed = gzip.compress(content.encode("cp949"))
    assert rows_of(read(f"a.{inner}.GZ", packed)) == ROWS
    for damaged in (packed[:-9], content.encode()):
        with pytest.raises(KmhasError, match="not a readable file"):
            read(f"a.{inner}.gz", damaged)


def test_r_s_row_names_are_not_taken_for_the_text():
    content = '"text" "label"\n"1" "a" "x"\n"7" "b" "y"\n'.replace(" ", "\t")
    assert rows_of(read("a.tsv", content)) == [("a", "x"), ("b", "y")]
    assert rows_of(read("a.csv", "text,label\n1,x,\n2,y,\n")) == [("1", "x"), ("2", "y")]
    with pytest.raises(KmhasError, match="line 2: 4 fields"):
        read("a.csv", "id,text,label\n1,a,x,memo\n2,b,y,memo\n")
    with pytest.raises(KmhasError, match="line 2: 3 fields"):
        read("a.csv", "text,label\n그래,맞아,x\n아니,틀려,y\n")


@pytest.mark.parametrize("before", [0, 500])
def test_backslashed_quotes_are_read_wherever_they_begin(before):
    rows = [*[("첫\n줄", "정상")] * before, ('5"', "욕설"), *ROWS]
    lines = (f'{json.dumps(text, ensure_ascii=False)},"{label}"\n' for text, label in rows)
    content = "".join(["text,label\n", *lines]).replace("첫\\n", "첫\n")
    assert rows_of(read("a.csv", content)) == rows
    with pytest.raises(KmhasError, match=f"line {2 * before + 6}: 1 fields"):
        read("a.csv", f"{content}x\n")


def test_a_backslashed_quote_before_a_comma_is_read():
    assert rows_of(read("a.csv", 'text,label\n"a \\", b",x\nc,y\n')) == [
        ('a ", b', "x"),
        ("c", "y"),
    ]


def test_a_plain_backslash_before_a_closing_quote_stays():
    assert rows_of(read("a.csv", 'text,label\n"a\\",x\n"b\\\\",y\n')) == [
        ("a\\", "x"),
        ("b\\\\", "y"),
    ]


def asked(text, label, answer):
    return {"text": text, "label": label, "answer": answer, "_view_id": "classification"}


def test_prodigy_s_rejections_are_no_labels_and_what_was_not_asked_is_unknown():
    answers = {
        "a": "accept accept",
        "b": "reject reject",
        "c": "accept reject",
        "d": "accept ignore",
    }
    records = [
        asked(text, label, answer)
        for text, own in answers.items()
        for label, answer in zip("xy", own.split(), strict=True)
    ]
    corpus = read("a.jsonl", json_lines(*records))
    assert rows_of(corpus) == [("a", "x,y"), ("b", ""), ("c", "x")]
    assert corpus.skipped == {"rows with no label": 1}
    assert rows_of(read("a.jsonl", json_lines(*records, asked("e", "x", None)))) == rows_of(corpus)
    single = read("a.jsonl", json_lines(*records[::2]))
    assert rows_of(single)[:2] == [("a", "x"), ("b", "none")] and single.space.clean == "none"
    with pytest.raises(KmhasError, match="line 9: 'x' is both accepted and rejected"):
        read("a.jsonl", json_lines(*records, asked("a", "x", "reject")))


@pytest.mark.parametrize("settings", [{}, {"labels": "accept"}])
def test_prodigy_s_choices_count_only_if_accepted(settings):
    answers = {
        "a": ("x", "accept"),
        "b": ("y", "accept"),
        "c": ("x", "reject"),
        "d": ("y", "ignore"),
    }
    records = ({"text": t, "accept": [label], "answer": own} for t, (label, own) in answers.items())
    assert rows_of(read("a.jsonl", json_lines(*records), **settings)) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("nested", [False, True])
def test_a_flag_that_a_record_lacks_is_not_taken_for_0(nested):
    flags = [{"x": 1, "y": 0}, {"x": 0, "y": 1}, {"x": 1}]
    records = ({"text": f"t{n}"} | ({"label": f} if nested else f) for n, f in enumerate(flags))
    with pytest.raises(KmhasError, match=r"line 3: .*'y'.*write 0 or 1"):
        read("a.jsonl", json_lines(*records))


@pytest.mark.parametrize(
    "refusal",
    [
        "죄송합니다. 분류가 어렵습니다",
        "해당 내용은 판단할 수 없습니다",
        "As an AI, no",
        "I cannot help with that.",
        "요청에 응하지 않겠습니다",
        "My apologies, but no",
        "Unable to classify",
    ],
)
def test_a_labelling_model_s_refusal_is_no_class(refusal):
    with pytest.raises(KmhasError, match=r"line 4: .*refusal"):
        read("a.csv", f'text,label\na,정상\nb,욕설\nc,"{refusal}"\n')


@pytest.mark.parametrize("name", ["일반", "일반 대화"])
def test_ordinary_talk_is_harmless(name):
    assert read("a.csv", f"text,label\na,{name}\nb,협박\n").space.clean == name


def test_the_example_files(real):
    clean = rows_of(read(real / "inputs/clean.csv"))
    for name in ("clean.jsonl.gz", "prodigy-choice.jsonl"):
        assert rows_of(read(real / "inputs" / name)) == clean
    without_harmless = [(text, labels.replace("정상", "")) for text, labels in clean]
    assert rows_of(read(real / "inputs/prodigy-binary.jsonl")) == without_harmless
    first = rows_of(read(real / "inputs/no-header.txt", header=False, text="1", labels="2"))
    for name in ("unnamed-index.csv", "row-names.csv"):
        assert rows_of(read(real / "inputs" / name)) == first
    quoted = rows_of(read(real / "inputs/backslash-quotes.csv"))
    assert [label for _, label in quoted] == [label for _, label in first] and '"진짜"' in quoted[
        0
    ][0]
    with pytest.raises(KmhasError, match="refusal"):
        read(real / "inputs/model-refusals.csv")


@pytest.mark.parametrize(
    "text",
    ["a<b", "<속보> 1<2>3", "a<b and c>d", "<A> 와 <B> 중", ">_<", "R&D; AT&T &copy2;", "<3"],
)
def test_what_only_looks_like_html_stays(text):
    assert without_html(text) == text


@given(st.text("가 \"'<>&;b#3\n"))
def test_escaped_text_is_read_as_it_was(text):
    marked_up = html.escape(text).replace("\n", "<br />")
    assert without_html(f'<a href="https://a.b/?v=1&amp;t=2">{marked_up}</a>') == text


def test_html_trains_and_scores_as_its_plain_form(encoder):
    plain = [f'"사람" 정말 좋은 기사 {n}\'\n{("좋다", "바보")[n % 2]}' for n in range(60)]
    marked_up = [f"<b>{html.escape(text)}</b>".replace("\n", "<br>") for text in plain]
    for name, texts in {"plain": plain, "html": marked_up}.items():
        rows = ({"text": t, "label": ("none", "abuse")[n % 2]} for n, t in enumerate(texts))
        Path(f"{name}.jsonl").write_text(json_lines(*rows))
        train(encoder, Path(name), "data=files", f"data.train={name}.jsonl")
    assert scores_of(Path("html")).equal(scores_of(Path("plain")))
    assert predictions_of(Path("html"))[0]["text"] in marked_up
    said = load("plain").predict(marked_up[0], explain=True)
    assert said.scores == load("plain").predict(plain[0]).scores and said.text == marked_up[0]
    assert {word.word for word in said.explanation} == set(re.findall(r"\w+", plain[0]))
    assert all(said.text[word.start : word.end] == word.word for word in said.explanation)


def test_less_usual_html():
    text = '<!-- SC_OFF --><pre>a</pre><img src="a.png" alt>&#55357;&#56832;'
    assert without_html(text) == "\na\n😀"


def test_classes_about_apologies_are_no_refusals():
    assert read("a.csv", "text,label\na,sorry\nb,사과/죄송\n").space.names == ("sorry", "사과/죄송")


@pytest.mark.parametrize(
    "content",
    [
        '"text" "label"\n"1" "a \\"b\\"" "x"\n"2" "c, d" "y"\n',
        '"","text","악플"\n"1","a ""b""","x"\n"2","c, d","y"\n',
    ],
)
def test_r_s_default_tables(content):
    assert rows_of(read("a.txt", content)) == [('a "b"', "x"), ("c, d", "y")]


def test_prodigy_s_harmless_label_and_numbered_options():
    single = read("a.jsonl", json_lines(asked("a", "정상", "accept"), asked("b", "정상", "reject")))
    assert rows_of(single) == [("a", "정상"), ("b", "harmful")] and single.space.clean == "정상"
    options = [{"id": 0, "text": "혐오"}, {"id": 1, "text": "정상"}]
    chosen = (
        {"text": f"t{n}", "options": options, "accept": [n], "answer": "accept"} for n in (0, 1)
    )
    assert rows_of(read("a.jsonl", json_lines(*chosen))) == [("t0", "혐오"), ("t1", "정상")]

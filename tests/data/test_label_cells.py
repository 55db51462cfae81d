"""Every spelling of a row's labels reads alike, and what is not clearly a label is refused."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmhas.corpora.own import read_own
from kmhas.errors import KmhasError
from kmhas.labels.space import LabelSpace
from tests.data.test_own_files import FORMATS, write_table
from tests.standins import data_config

NAMES = ["욕설", "여성/가족", "C#", "기타 혐오", "None", "it's", "LGBTQ+"]


def load(name, **settings):
    return read_own(data_config("files", train=name, **settings), {}, None)


def labels_of(raw, split="train"):
    return [sorted(raw.space.names[id_] for id_ in row) for row in raw.splits[split].labels]


def column(*cells, name="label", file="a.csv", **settings):
    write_table(Path(file), ["text", name], [(f"댓글 {n}", c) for n, c in enumerate(cells)])
    return load(file, **settings)


def hot(labels, kind=int):
    return [kind(name in labels) for name in NAMES]


def annotation(labels, **more):
    return {"result": [{"type": "choices", "value": {"choices": labels}}], **more}


SPELLINGS = {
    **{f"joined by {mark!r}": mark.join for mark in (",", ", ", "|", " | ", ";", "#", "、")},
    "JSON": json.dumps,
    "list": repr,
    "bare list": lambda labels: f"[{', '.join(labels)}]",
    "tuple": lambda labels: repr(tuple(labels)),
    "set": lambda labels: repr(set(labels)),
    "frozenset": lambda labels: repr(frozenset(labels)),
    "numpy str": lambda labels: str(np.array(labels)),
    "numpy repr": lambda labels: repr(np.array(labels, dtype=object)),
    "numpy scalars": lambda labels: repr(list(np.array(labels))),
    "choices": lambda labels: json.dumps({"choices": labels}) if labels[1:] else labels[0],
    "flags by name": lambda labels: repr(dict(zip(NAMES, hot(labels), strict=True))),
}
BY_PLACE = {
    "multi-hot": lambda labels: repr(hot(labels)),
    "floats": lambda labels: repr(hot(labels, float)),
    "booleans": lambda labels: repr(hot(labels, bool)),
    "numpy floats": lambda labels: str(np.array(hot(labels, float))),
    "numpy booleans": lambda labels: str(np.array(hot(labels, bool))),
    "bare flags": lambda labels: " ".join(map(str, hot(labels))),
    "ids": lambda labels: ",".join(str(NAMES.index(label)) for label in labels),
    "ids and bars": lambda labels: "|".join(str(NAMES.index(label)) for label in labels),
    "numpy ids": lambda labels: str(np.array([NAMES.index(label) for label in labels])),
}
ROWS = st.lists(st.lists(st.sampled_from(NAMES), min_size=1, unique=True), max_size=8).map(
    lambda rows: rows + [[name] for name in NAMES]
)


@pytest.mark.parametrize("spelling", SPELLINGS | BY_PLACE)
@settings(max_examples=15)
@given(rows=ROWS, suffix=st.sampled_from(FORMATS))
def test_random_rows_are_read_back_in_every_spelling(spelling, rows, suffix):
    cells = map((SPELLINGS | BY_PLACE)[spelling], rows)
    names = NAMES if spelling in BY_PLACE else None
    raw = column(*cells, file=f"a.{suffix}", valid=f"a.{suffix}", label_names=names)
    assert labels_of(raw) == labels_of(raw, "valid") == list(map(sorted, rows))
    assert raw.space.names == ("C#", "it's", "LGBTQ+", "None", "기타 혐오", "여성/가족", "욕설")


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        (["욕설", "악플/욕설"], ["악플/욕설"]),
        (["혐오", "기타 혐오"], ["기타 혐오"]),
        (["C", "C++", "C#"], ["C#"]),
        (["제품#가격", "제품#품질"], ["제품#품질"]),
        (["a", "b", '["a, b", "a|b"]'], ["a, b", "a|b"]),
        (["a", "(없음)"], ["(없음)"]),
        (["a", "[None]"], ["None"]),
        (["1.1", "1.2"], ["1.2"]),
        (["0", "1", "-1"], ["-1"]),
        (["101", "205", "101,205"], ["101", "205"]),
        (["a", "b", "a+b"], ["a", "b"]),
        (["a", "b", "c", "a/c", "a/b"], ["a", "b"]),
        (["a", "a|b"], ["a", "b"]),
        (["a", "b;", "a;b;"], ["a", "b"]),
        (["#a", "#a #b", "#a#c"], ["#a", "#c"]),
        (["a", "set()"], []),
    ],
)
def test_a_separator_joins_labels_only_where_the_column_shows_it(cells, last):
    assert labels_of(column(*cells))[-1] == last


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *((cell, "missing value") for cell in ("NA", "null", "#REF!", "#DIV/0!", "#NAME?", "<NA>")),
        *((cell, "a share or a score") for cell in ("0.7", "2.33", "70%", "1e-05")),
        *((cell, "a date") for cell in ("2024-01-05", "2024. 1. 5.", "01/02/2024 10:00")),
        *((cell, "one label, or several") for cell in ("여성/가족", "여성 가족", "x|y")),
    ],
)
def test_an_unclear_cell_is_refused_unless_it_is_named_as_a_class(cell, cause):
    with pytest.raises(KmhasError, match=rf"a\.csv, line 4: .*{cause}.*data\.label_names") as error:
        column("여성", "가족", cell)
    assert repr(cell) in str(error.value)
    assert labels_of(column("여성", "가족", cell, label_names=["여성", "가족", cell]))[2] == [cell]


def test_label_names_settle_that_a_separator_joins():
    assert labels_of(column("a", "b", "a/b", label_names=["a", "b"]))[2] == ["a", "b"]


@pytest.mark.parametrize(
    ("cells", "names", "cause"),
    [
        (["1", "0", "1,000"], None, "line 4: .*one number or several"),
        (["1", "2", "1,234"], None, "line 4: .*one number or several"),
        (["a", "['a', 'b'"], None, "line 3: .*broken list"),
        (["a", '[[0, 3, "a"]]'], None, "line 3: .*not a list of labels"),
        (["a", "[0.2, 0.8]"], None, "line 3: .*a share"),
        (["a", '["\\ud83d"]'], None, "line 3: .*half of a character"),
        (["a", "[" * 5000], None, "line 3: .*broken list"),
        (["[0, 1]", "[1, 0]"], None, r"line 2: .*2 0/1 flags.*data\.label_names"),
        (["[0, 1, 0]", "[1, 0]"], ["a", "b", "c"], "line 3: .*2 0/1 flags"),
        (["1", "2"], ["a", "b"], "line 3: .*nor an id from 0 to 1"),
        (["0", "1"], ["a", "A"], "repeats a name"),
    ],
)
def test_a_cell_that_is_not_labels_is_refused(cells, names, cause):
    with pytest.raises(KmhasError, match=cause):
        column(*cells, label_names=names)


@pytest.mark.parametrize(
    ("content", "settings", "labels"),
    [
        ("text,label\na,x\nb,\nc,y", {}, [["x"], ["y"]]),
        ("text,x,y\na,1,0\nb,,\nc,0,1", {}, [["x"], ["y"]]),
        ("id,text,x,y\n7,a,1,0\n8,b,-1,-1\n9,c,0,1", {}, [["x"], ["y"]]),
        ("text,toxic\na,1\nb,-1\nc,0", {}, [["1"], ["0"]]),
        ("text,label\na,0\nb,-1\nc,1", {"label_names": ["x", "y"]}, [["x"], ["y"]]),
    ],
)
def test_rows_that_nobody_labelled_are_left_out_and_counted(content, settings, labels, caplog):
    Path("a.csv").write_text(content)
    raw = load("a.csv", **settings)
    assert (raw.splits["train"].texts, labels_of(raw)) == (["a", "c"], labels)
    assert raw.skipped == {"rows with no label": 1}
    assert "line 3: no label" in caplog.text


def test_a_trained_model_s_classes_settle_a_test_file():
    Path("a.csv").write_text("text,label\na,x/y\nb,-1\nc,NA")
    known = LabelSpace(("x", "y", "NA"), multilabel=True)
    raw = read_own(data_config("files", test="a.csv"), {}, known)
    assert raw.splits["test"].labels == [(0, 1), (2,)]


def label_studio(*tasks):
    records = [
        {"id": n, "data": {"text": f"댓글 {n}", "category": "정치"}, "annotations": task}
        for n, task in enumerate(tasks)
    ]
    Path("a.json").write_text(json.dumps(records))
    return load("a.json")


def test_label_studio_tasks_give_the_annotation_that_stands():
    raw = label_studio(
        [annotation(["a", "b"]), annotation(["b", "a"])],
        [annotation(["a"], was_cancelled=True), annotation(["b"])],
        [annotation(["a"], ground_truth=True), annotation(["b"])],
        [{"result": [], "was_cancelled": True}],
        [],
    )
    assert labels_of(raw) == [["a", "b"], ["b"], ["a"]]
    assert raw.skipped == {"rows with no label": 2}


def test_label_studio_tasks_with_two_answers_are_refused():
    with pytest.raises(KmhasError, match=r"record 2: .*disagree"):
        label_studio([annotation(["a"])], [annotation(["a"]), annotation(["b"])])
    with pytest.raises(KmhasError, match=r"record 1: .*exactly one Choices question"):
        label_studio([{"result": annotation(["a"])["result"] + annotation(["b"])["result"]}])


def test_label_studio_s_json_min():
    kept = {"id": 1, "annotator": 1, "annotation_id": 3, "created_at": "2024", "lead_time": 2.5}
    answers = [{"kind": "a"}, {}, {"kind": {"choices": ["a", "b"]}}]
    Path("a.json").write_text(json.dumps([{"text": "글", **kept, **each} for each in answers]))
    assert labels_of(load("a.json")) == [["a"], ["a", "b"]]


def test_doccano_s_empty_list_is_unlabelled_beside_a_harmless_class():
    rows = [(1, "글", labels, []) for labels in (["욕설"], [], ["정상"])]
    write_table(Path("a.jsonl"), ["id", "text", "label", "Comments"], rows)
    assert labels_of(load("a.jsonl")) == [["욕설"], ["정상"]]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("text,category,flagged\na,정치,0\nb,연예,1", None),
        ("text,분류,판정\na,정치,정상\nb,연예,욕설", None),
        ("text,class,hate\na,0,1\nb,1,0", None),
        ("text,topic\na,정치\nb,연예", None),
        ("text,작성일\na,45001\nb,45002", None),
        ("text,who\n" + "\n".join(f"a,u{n}" for n in range(30)), None),
        ("text,분류,reply\na,정상,0\nb,욕설,1", [["정상"], ["욕설"]]),
        ("text,category,site\na,x,다음\nb,y,네이버", [["x"], ["y"]]),
        ("text,판정\na,x\nb,y", [["x"], ["y"]]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_label_column_is_found_only_where_it_is_clear(content, labels):
    Path("a.csv").write_text(content, "utf-8")
    if labels:
        assert labels_of(load("a.csv")) == labels
    else:
        with pytest.raises(KmhasError, match=r"pass data\.labels=NAME"):
            load("a.csv")


@pytest.mark.parametrize("name", ["safe", "non-hateful", "NOT", "None", "noHate", "not_toxic"])
def test_harmless_names(name):
    assert column("OFF", name).space.clean == name


@pytest.mark.parametrize(
    ("kind", "abusive", "clean"),
    [("0", "1", "0"), ("FALSE", "TRUE", "false"), ("1", "0", None), ("a", "b", None)],
)
def test_zero_is_harmless_only_where_the_comments_bear_it_out(kind, abusive, clean, caplog):
    rows = [("좋은 기사네요", kind), ("닥쳐라", abusive)] * 10
    write_table(Path("a.csv"), ["text", "label"], rows)
    assert load("a.csv").space.clean == clean
    assert ("data.clean_label=NAME sets it" in caplog.text) == (clean is None)
    assert load("a.csv", clean_label=kind).space.clean == kind.lower()


def test_the_harmless_label_of_real_corpora(real):
    otam = [str(path) for path in real.glob("data/otam/corpus data/*.csv")]
    assert load(otam).space == LabelSpace(("0", "1"), multilabel=False, clean=None)
    with (real / "data/beep/labeled/train.tsv").open(encoding="utf-8") as file:
        beep = list(csv.DictReader(file, delimiter="\t"))
    for harmless, clean in ((0, "0"), (1, None)):
        rows = [(row["comments"], harmless ^ (row["hate"] != "none")) for row in beep]
        write_table(Path("a.csv"), ["text", "label"], rows)
        assert load("a.csv").space.clean == clean

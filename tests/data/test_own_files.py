"""Users' files: ordinary variants read alike, and broken ones are refused with the cause."""

import csv
import json
import tempfile
import unicodedata
from pathlib import Path

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmhas.corpora.loading import load_corpus
from kmhas.corpora.own import read_own
from kmhas.errors import KmhasError
from kmhas.tables.readers import open_table
from kmhas.tables.text import cell_text
from tests.standins import data_config

ROWS = [
    ("좋은 기사네요", "정상"),
    ("NA", "욕설"),
    ("null", "정상"),
    ("007", "욕설"),
    ('두 "줄",\n댓글', "정상"),
]
CLEAN = 'text,label\n좋은 기사네요,정상\nNA,욕설\nnull,정상\n007,욕설\n"두 ""줄"",\n댓글",정상\n'


def write_table(path, header, rows, encoding="utf-8"):
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (header, *rows):
            book.active.append(row)
        for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records), encoding)
    elif path.suffix == ".jsonl":
        path.write_text(
            "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records), encoding
        )
    else:
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(
                [header, *rows]
            )
    return path


def corpus_of(content, name="댓글.csv", encoding="utf-8", test=None, **settings):
    if content is not None:
        Path(name).write_bytes(content.encode(encoding))
    return read_own(data_config("files", train=name, test=test, **settings), {}, None)


def rows_of(corpus):
    labels = corpus.space.named(corpus.gold("train", corpus.space))
    return [
        (text, ",".join(names)) for text, names in zip(corpus.texts("train"), labels, strict=True)
    ]


FORMATS = ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"]
UNICODE = st.text(
    st.characters(codec="utf-8", exclude_categories=["Cc", "Cn"]) | st.sampled_from('\n\t",;|가힣')
)


@pytest.mark.parametrize("suffix", FORMATS)
@given(rows=st.lists(st.tuples(UNICODE, UNICODE), min_size=1, max_size=8), utf16=st.booleans())
def test_random_tables_are_read_back_unchanged(suffix, rows, utf16):
    rows = [[f"#{number}", *row] for number, row in enumerate(rows)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"t.{suffix}")
        write_table(path, ["id", "text", "메모"], rows, "utf-16" if utf16 else "utf-8")
        with open_table(path, None) as table:
            assert table.columns == ["id", "text", "메모"]
            assert [list(map(cell_text, cells)) for _, cells in table.rows] == rows


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_gives_the_same_corpus(suffix):
    path = write_table(Path(f"댓글.{suffix}"), ["댓글", "분류"], ROWS)
    corpus = corpus_of(None, path.name)
    assert rows_of(corpus) == ROWS and corpus.checksums == corpus_of(CLEAN).checksums
    assert (corpus.space.head, corpus.space.clean) == ("binary", "정상")


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-8-sig"])
def test_encodings(encoding):
    assert rows_of(corpus_of(CLEAN, encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",정", ";정").replace(",욕", ";욕").replace(",label", ";label"),
        "1월 댓글 모음\n\n" + CLEAN,
        "댓글,\n,\n" + CLEAN,
        CLEAN.replace("NA,", "\n,\nNA,") + "\n\n",
        CLEAN.replace("text,label", " Text , LABEL ").replace(",욕설", ", 욕설 "),
        CLEAN.replace("label\n", "label,\n").replace("정상\n", "정상,\n"),
        CLEAN.replace("NA,", "text,label\nNA,"),
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_ordinary_variants_read_like_the_clean_file(content):
    assert rows_of(corpus_of(content)) == ROWS


def test_what_is_skipped_is_counted():
    corpus = corpus_of(f"제목\n{CLEAN},\n ,정상\n")
    assert corpus.skipped == {"title rows": 1, "empty rows": 1, "rows with no text": 1}


@pytest.mark.parametrize(
    ("content", "labels", "head"),
    [
        ("text,label\na,1.0\nb,0\nc,1.00E+00\nd,10\ne,2", ["1", "0", "1", "10", "2"], "multiclass"),
        ("text,label\na,TRUE\nb,False", ["true", "false"], "binary"),
        ("text,label\na,Hate\nb,hate.\nc,Hate\nd,ok", ["Hate", "Hate", "Hate", "ok"], "binary"),
        ("text,label\na,\"y, x\"\nb,\"['x', 'z']\"\nc,[]", ["x,y", "x,z", ""], "multilabel"),
        ("text,x,y\na,1,1.0\nb,0,0\nc,0,TRUE", ["x,y", "", "y"], "multilabel"),
        ("text,x,y,z\na,1,,\nb,,1,\nc,,,1", ["x", "y", "z"], "ternary"),
    ],
)
def test_the_head_follows_from_the_labels(content, labels, head):
    corpus = corpus_of(content)
    assert ([label for _, label in rows_of(corpus)], corpus.space.head) == (labels, head)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\na,x\n"b,y\nc,x\n', "line 3: an unbalanced quote"),
        ('text,label\na,x\n"b,y\nc",x\nd,y\n', "line 3: an unbalanced quote"),
        ("text,label\na,x\nb,c,y\nd,y\n", "line 3: 3 fields, where the header has 2"),
        ("text,label\na,x\nb\nd,y\n", "line 3: 1 fields"),
        ("text,label\na,x\nb,\n", "line 2: .* single class 'x'; if a blank label is a class"),
        ("text,label\na,x\nb,X\n", "line 2: every row has the single class 'x'"),
        ("text,x,y\na,1,0\nb,,1\n", "line 3: a label is missing"),
        ('text,label\na,"x,y,X"\n', "line 2: .* repeats a label"),
        ("text,label,Label\na,x,y\n", "line 1: two columns are called 'label'"),
        ("first,second\na,x\n", "its columns are 'first', 'second': pass data.text="),
        ("id,text,kind\n7,a,x\n", "pass data.labels="),
        ("text,label\n", "no labelled rows"),
        ("", "is empty"),
        ("text,label\n" + "a" * 1_000_001 + ",x\n", "line 2: a field of over 1,000,000"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(2000)), "line 1002: over 1000 labels"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_broken_or_ambiguous_is_refused(content, message):
    with pytest.raises(KmhasError, match=rf"댓글\.csv.*{message}"):
        corpus_of(content)


def test_an_unknown_label_in_test_is_refused():
    Path("test.csv").write_text("text,label\na,정상\nb,스팸\n", encoding="utf-8")
    with pytest.raises(KmhasError, match=r"test\.csv, line 3: unknown label '스팸'"):
        corpus_of(CLEAN, test="test.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\na,x\nb\xff\xff,y\n", "line 3: not .* text"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": \n', "line 2: not JSON"),
        ("a.jsonl", b'{"text": "\\ud83d", "label": 1}\n', "line 1: .*half of a character"),
        ("a.xlsx", b"text,label", "not a readable"),
        ("a.parquet", b"text,label", "not a readable"),
    ],
)
def test_damaged_files_are_refused(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(KmhasError, match=message):
        corpus_of(None, name)


def test_a_saved_dataset_gives_its_label_names(tmp_path):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["ok", "bad"])
    )
    rows = datasets.Dataset.from_dict(
        {"text": [f"댓글 {n}" for n in range(40)], "label": [0, 1] * 20}, features
    )
    hidden = datasets.Dataset.from_dict({"text": ["비밀"], "label": [-1]}, features)
    datasets.DatasetDict(train=rows, test=hidden, validation=rows.select([1, 2])).save_to_disk(
        tmp_path / "saved"
    )
    corpus = load_corpus(data_config("hub", path="saved"))
    assert corpus.sizes == {"train": 34, "valid": 2, "test": 4}
    assert corpus.space.named(corpus.gold("valid", corpus.space)) == [["bad"], ["ok"]]


def test_cleaning_drops_short_rows_from_training_alone():
    for name, text in {"a": "이 댓글은 충분히 길어요오오오", "b": "검증", "c": "시험"}.items():
        Path(f"{name}.csv").write_text(f"text,label\n짧다 {name},x\n{text},y\n", "utf-8")
    files = {"train": "a.csv", "valid": "b.csv", "test": "c.csv"}
    corpus = load_corpus(data_config("files", **files, cleaning=True))
    assert corpus.texts("train") == ["이 댓글은 충분히 길어요오오"] and corpus.sizes["test"] == 2
    assert corpus.skipped == {"training rows under 10 characters": 1}

"""Where a corpus's rows may be: nested JSON, sheets, several files, or objects in memory."""

import json
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest

from kmhas.arguments import configure
from kmhas.corpora.own import read_own
from kmhas.errors import KmhasError
from tests.data.test_label_cells import labels_of, load
from tests.data.test_own_files import write_table

ROWS = [("좋아요, 정말", "정상"), ("바보", "욕설"), ("고마워요", "정상")]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
FRAME = pd.DataFrame(RECORDS)


def rows_of(raw):
    return [
        (t, *labels) for t, labels in zip(raw.splits["train"].texts, labels_of(raw), strict=True)
    ]


def load_json(content, **settings):
    Path("a.json").write_text(json.dumps(content))
    return load("a.json", **settings)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        *(
            (json.loads(FRAME.to_json(orient=o)), {})
            for o in ("index", "columns", "split", "table")
        ),
        (ROWS, {"header": False, "text": "1", "labels": 2}),
        ([{"_id": 1, "id": 2, **record} for record in RECORDS], {}),
        ([RECORDS[0], {"Text": "바보", "LABEL ": "욕설"}, RECORDS[2]], {}),
        (
            [{"a": RECORDS[:2]}, {"a": []}, {"a": RECORDS[2:]}],
            {"text": "a.text", "labels": "a.label"},
        ),
        ({"info": {}, "a": [{"b": RECORDS}]}, {"text": "a.b.text", "labels": "a.b.label"}),
        ({"info": {}, "a": [{"b": RECORDS}]}, {"text": "b.text", "labels": "b.label"}),
        ([{"text": t, "tags": [{"name": k}]} for t, k in ROWS], {"labels": "tags.name"}),
        ([{"turns": [{"t": t}], "label": k} for t, k in ROWS], {"text": "turns.t"}),
        ([{"a.b": t, "a": 1, "label": k} for t, k in ROWS], {"text": "a.b"}),
    ],
)
def test_json_shapes(content, settings):
    assert rows_of(load_json(content, **settings)) == ROWS


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        ([{"a": RECORDS}], {"text": "a.txt", "labels": "a.label"}, "nothing at 'a.txt'"),
        ([{"a": RECORDS, "label": [0, 1, 2]}], {"text": "a.text", "labels": "label"}, "for all 3"),
        ([{"a": RECORDS, "label": [0, 1, 2]}], {"text": "a.text"}, "for all 3"),
        (RECORDS, {"header": False}, "leave out data.header=false"),
        (RECORDS, {"sheet": "1월"}, "data.sheet is for .xlsx"),
    ],
)
def test_json_that_the_settings_do_not_fit(content, settings, cause):
    with pytest.raises(KmhasError, match=cause):
        load_json(content, **settings)


def test_a_repeated_id_does_not_lose_a_row():
    Path("a.json").write_text('{"7": {"text": "a", "label": 0}, "7": {"text": "b", "label": 1}}')
    with pytest.raises(KmhasError, match="the key '7' twice"):
        load("a.json")


def test_a_key_may_first_appear_late():
    records = [{"text": "아직"}] * 1500 + RECORDS
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)), "utf-16")
    raw = load("a.jsonl")
    assert rows_of(raw) == ROWS and raw.skipped == {"rows with no label": 1500}


def test_dotted_paths_into_parquet():
    write_table(Path("a.parquet"), ["post"], [[RECORDS]])
    assert rows_of(load("a.parquet", text="post.text", labels="post.label")) == ROWS


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_a_file_with_no_header(suffix):
    write_table(Path(f"a.{suffix}"), ROWS[0], ROWS[1:])
    assert rows_of(load(f"a.{suffix}", header=False, text="1", labels=2)) == ROWS
    with pytest.raises(KmhasError, match=r"data\.header=false"):
        load(f"a.{suffix}")


def test_several_files_make_one_split():
    Path("a.csv").write_text("text,x,y\na,1,0\n")
    Path("b.tsv").write_text("y\tx\ttext\n1\t0\tb\n")
    raw = load(["a.csv", "b.tsv"])
    assert rows_of(raw) == [("a", "x"), ("b", "y")]
    assert [file.name for file in raw.files] == ["a.csv", "b.tsv"]
    Path("b.tsv").write_text("y\tx\ttext\n2\t0\tb\n")
    with pytest.raises(KmhasError, match=r"b\.tsv, line 2: column 'y' holds '2'"):
        load(["a.csv", "b.tsv"])
    with pytest.raises(KmhasError, match="listed twice"):
        load(["a.csv", "a.csv"])


def test_a_second_sheet_with_rows_must_be_chosen_or_left():
    book = openpyxl.Workbook()
    book.active.append(ROWS[0])
    second = book.create_sheet("2월")
    for row in (("text", "label"), *ROWS):
        second.append(row)
    book.save("a.xlsx")
    with pytest.raises(KmhasError, match=r"\('Sheet', '2월'\); pass data\.sheet=NAME"):
        load("a.xlsx")
    with pytest.raises(KmhasError, match=r"no rows on data\.sheet='3월'"):
        load("a.xlsx", sheet="3월")
    assert rows_of(load("a.xlsx", sheet="2월")) == ROWS


def test_a_note_on_another_sheet_is_named_in_the_log(caplog):
    book = openpyxl.load_workbook(write_table(Path("a.xlsx"), ["text", "label"], ROWS))
    book.create_sheet("안내", 0).append(["1월에 모은 댓글입니다"])
    book.save("a.xlsx")
    assert rows_of(load("a.xlsx")) == ROWS and "'안내'" in caplog.text


def test_an_empty_margin_is_no_label_column():
    Path("a.csv").write_text(",text,x,y\n,a,1,0\n,b,0,1\n")
    assert rows_of(load("a.csv")) == [("a", "x"), ("b", "y")]


def in_memory(given):
    config, _, tables, _ = configure(data=given)
    return read_own(config.data, tables, None)


@pytest.mark.parametrize(
    "labels",
    [
        [["a"], ["a", "b"], [], ("b",), np.array(["a", "b"])],
        [0, 1, np.nan, 1, 0],
        pd.Categorical(["a", None, "b", "a", "b"]),
        [1, "1", 2.0, "b", True],
    ],
)
def test_a_data_frame_gives_what_its_csv_gives(labels):
    texts = [7, '두 "줄",\n댓글', 2.0, None, "NA"]
    frame = pd.concat([pd.DataFrame({"text": texts, "label": labels}, index=list("vwxyz"))] * 6)
    frame["text"] = [text if n < 5 else f"댓글 {n}" for n, text in enumerate(frame["text"])]
    frame.to_csv("a.csv", index=False)
    given, saved = in_memory(frame), load("a.csv")
    assert (given.checksums, given.space) == (saved.checksums, saved.space)
    assert {"7", "NA"} < {text for split in given.splits for text in given.texts(split)}


def test_datasets_in_memory():
    dataset = datasets.Dataset.from_list(RECORDS).class_encode_column("label")
    assert rows_of(in_memory(dataset.with_format("numpy"))) == ROWS
    raw = in_memory(datasets.DatasetDict(train=dataset, validation=dataset.select([1])))
    assert (rows_of(raw), labels_of(raw, "valid")) == (ROWS, [["욕설"]])
    with pytest.raises(KmhasError, match="not list"):
        in_memory(RECORDS)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((f"{name}.csv", {}) for name in ("label-studio", "doccano", "bar-between", "tuples")),
        *((name, {}) for name in ("escaped-lists.csv", "label-studio.json", "keyed.json")),
        ("two-ids.jsonl", {}),
        ("multi-hot.csv", {"label_names": ["욕설", "차별", "정상"]}),
        ("nested.json", {"text": "sentences.text", "labels": "sentences.types"}),
    ],
)
def test_exports_read_like_the_clean_file(real, name, settings):
    export, clean = load(real / "inputs" / name, **settings), load(real / "inputs/clean.csv")
    assert (export.space, export.checksums) == (clean.space, clean.checksums)

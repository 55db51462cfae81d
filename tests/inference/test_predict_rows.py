"""`predict` gives one row for each comment, within its limits, and nothing a terminal obeys."""

import csv
import io
import json
import subprocess
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmhas import Prediction, load
from kmhas.decision.scanning import Scanner
from kmhas.errors import KmhasError
from kmhas.inference.writers import WRITERS, ScoredRows, ScoredTable
from kmhas.tables.readers import open_table
from kmhas.tables.table import Table
from kmhas.tables.text import LONGEST_COMMENT
from tests.data.test_own_files import FORMATS, write_table
from tests.standins import kmhas, read_jsonl, refusal, spawn


def comments(content, name="in.csv", column=None, **options):
    Path(name).write_bytes(content.encode())
    with open_table(Path(name), column, lines=True, **options) as table:
        place = 0 if len(table.columns) == 1 else table.text_column(column, "column")
        return [table.text(row, place) for row in table.rows]


def predicted(run, *overrides):
    kmhas("predict", f"checkpoint={run}", "output=out.jsonl", "overwrite=true", *overrides)
    return read_jsonl(Path("out.jsonl"))


CARELESS = st.sampled_from(["좋아요", '"진짜', '그래"', '"', '"말"', '그 "말" 참', "댓글", "7"])


@settings(max_examples=300)
@given(
    texts=st.lists(CARELESS, min_size=1, max_size=8),
    line=st.sampled_from(["{n},{t}", "{t},{n}", "u{n},{t}", "{t}\tu{n}", "{n};{t};x y"]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_a_file_written_without_quoting_gives_every_row_or_is_refused(texts, line, ending):
    lines = [line.format(n="id", t="text"), *(line.format(n=n, t=t) for n, t in enumerate(texts))]
    try:
        assert len(comments(ending.join(lines))) == len(texts)
    except KmhasError as error:
        assert "keep_quotes=true" in str(error) and ", line " in str(error)
        assert comments(ending.join(lines), keep_quotes=True) == texts


@given(texts=st.lists(CARELESS | st.sampled_from(["댓글, 좋다", "a|b", ""]), min_size=1))
def test_plain_lines_give_every_row_or_are_refused(texts):
    content = "".join(f"{text}\n" for text in texts)
    try:
        assert comments(content, "in.txt") == texts
    except KmhasError as error:
        assert "header=false" in str(error)
    assert comments(content, "in.txt", header=False) == texts


@settings(max_examples=12)
@given(
    texts=st.lists(CARELESS | st.sampled_from(["", "두\n줄, 정말"]), min_size=1, max_size=6),
    suffix=st.sampled_from(FORMATS),
)
def test_predict_returns_the_rows_that_it_was_given(run, texts, suffix):
    write_table(Path(f"in.{suffix}"), ["id", "text"], [(f"{n}", t) for n, t in enumerate(texts)])
    assert [row["text"] or "" for row in predicted(run, f"input=in.{suffix}")] == texts


@pytest.mark.parametrize(
    "text", ["가\n나, 다", "가, 나\n다, 라\n마, 바", "가\n\n나\n다", "가\n나,다"]
)
@pytest.mark.parametrize("row", ['7,"{}"', '"{}",7'])
def test_a_comment_of_several_lines_is_one_row(row, text):
    header = "id,text" if row.startswith("7") else "text,id"
    assert comments(f"{header}\n{row.format(text)}\n") == [text]


def test_quotes_that_join_lines_of_a_single_column(caplog):
    with pytest.raises(KmhasError, match=r"line 2: quotes join 3 lines"):
        comments('text\n"가\n나\n다"\n라\n')
    assert comments('text\n"가\n나\n다"\n"라, 마"\n') == ["가\n나\n다", "라, 마"]
    assert "line 2: quotes join several lines" in caplog.text
    assert comments('text\r\n"가\n나\n다"\r\n') == ["가\n나\n다"]


def test_a_first_line_that_could_be_a_header(run):
    assert comments("댓글, 좋네요\n싫어요\n", "in.txt") == ["댓글, 좋네요", "싫어요"]
    assert comments("댓글,번호\n싫어요,1\n", "in.txt") == ["싫어요"]
    assert comments("의견\n싫어요\n", "in.txt", header=True) == ["싫어요"]
    assert comments("1,가\n2,나\n", column="2", header=False) == ["가", "나"]
    Path("in.csv").write_text("좋아요\n싫어요\n", "utf-8")
    assert "header=false" in refusal("predict", f"checkpoint={run}", "input=in.csv")
    assert [row["1"] for row in predicted(run, "input=in.csv", "header=false")] == [
        "좋아요",
        "싫어요",
    ]


def test_nested_comments_get_a_row_each(run):
    Path("in.json").write_text('[{"id": 1, "replies": [{"body": "a"}, {"body": "b"}]}]')
    rows = predicted(run, "input=in.json", "column=replies.body")
    assert [(row["id"], row["replies.body"]) for row in rows] == [(1, "a"), (1, "b")]


def test_a_late_key_from_a_pipe_gets_its_column(run):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    job = spawn("predict", f"checkpoint={run}", "input=-", "format=csv", **pipes)
    output, _ = job.communicate(b'{"text": "a"}\n' * 1100 + b'{"text": "b", "late": 1}\n')
    rows = list(csv.DictReader(io.StringIO(output.decode("utf-8-sig"))))
    assert [row["late"] for row in rows] == [""] * 1100 + ["1"]


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet", "txt"])
def test_one_limit_on_a_comment_s_length(run, suffix):
    path, longest = Path(f"in.{suffix}"), "가" * LONGEST_COMMENT
    write_table(path, ["text"], [[longest]])
    with open_table(path, "text") as table:
        assert table.text(next(table.rows), 0) == longest
    write_table(path, ["text"], [["가"], [longest + "가"]])
    message = refusal("predict", f"checkpoint={run}", f"input={path}")
    assert "1,000,000" in message and any(f" {number}: " in message for number in (2, 3))


def test_the_limits_hold_for_comment_and_for_python(run):
    model = load(run, "cpu")
    with pytest.raises(KmhasError, match="over the limit of 1,000,000"):
        model.predict("가" * (LONGEST_COMMENT + 1))
    with pytest.raises(KmhasError, match="lone surrogate"):
        model.predict("가\udc80")
    assert "lone surrogate" in refusal("predict", f"checkpoint={run}", "comment=가\udc80")


def test_long_comments_are_scored_a_few_at_a_time(run, monkeypatch):
    Path("in.txt").write_text("좋아요 정말\n닥쳐라 바보\n" * 3, "utf-8")
    together = [row["predicted"] for row in predicted(run, "input=in.txt")]
    sizes, scores = [], Scanner.logits
    monkeypatch.setattr("kmhas.inference.predictor.CHARACTERS_AT_ONCE", 13)
    monkeypatch.setattr(Scanner, "logits", lambda self, t: sizes.append(len(t)) or scores(self, t))
    assert [row["predicted"] for row in predicted(run, "input=in.txt")] == together
    assert sizes == [2, 2, 2]


def test_a_huge_line_is_refused_before_it_is_read_whole():
    Path("in.jsonl").write_bytes(b'{"text": "' + b"a" * 60_000_000 + b'"}')
    tracemalloc.start()
    with (
        pytest.raises(KmhasError, match="line 1: a line of over"),
        open_table(Path("in.jsonl"), None),
    ):
        pass
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60_000_000


def test_records_with_keys_of_their_own_stay_small(run):
    Path("in.jsonl").write_text("".join(f'{{"text": "a", "k{n}": 1}}\n' for n in range(3000)))
    keys = list(predicted(run, "input=in.jsonl")[-1])
    assert keys == ["text", "k2999", "predicted", "scores", "harm", "flagged"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.json", "[" * 100_000, "nested over 100 levels"),
        ("in.jsonl", '{"text": "a", "b": ' + "[" * 200 + "]" * 200 + "}", "line 1: JSON is nested"),
        (
            "in.jsonl",
            '{"text": "a", "b": [{"\\ud83d": 1}]}',
            "line 1: the escape '\\ud83d' is half",
        ),
        ("in.jsonl", '{"text": "a", "b": ' + "9" * 5000 + "}", "line 1: Exceeds the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_json_that_cannot_be_written_again_is_refused(run, name, content, cause):
    Path(name).write_text(content)
    assert cause in refusal("predict", f"checkpoint={run}", f"input={name}")


def test_damaged_workbooks_are_refused(run):
    whole = write_table(Path("whole.xlsx"), ["text"], [["@@"]] * 500)
    Path("in.xlsx").write_bytes(whole.read_bytes()[:-200])
    assert "may be cut short" in refusal("predict", f"checkpoint={run}", "input=in.xlsx")
    for old, new, cause in (
        (b"</sheetData>", b"", "may be cut short"),
        (b"@@", b"_xD83D_", "row 2: '_xD83D_' holds half"),
        (b">text<", b">" + b"a" * (LONGEST_COMMENT + 1) + b"<", "row 1: a cell is over the limit"),
    ):
        with zipfile.ZipFile(whole) as source, zipfile.ZipFile("in.xlsx", "w") as target:
            for part in source.namelist():
                target.writestr(part, source.read(part).replace(old, new))
        assert cause in refusal("predict", f"checkpoint={run}", "input=in.xlsx")


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def test_control_characters_never_reach_a_terminal():
    text = "가\x1b[2J\x9b31m\x7f\r나"

    def written(format, out):
        chunk = ScoredRows([[text]], [Prediction(text, [text], {text: 0.0})])
        WRITERS[format](out, ScoredTable(Table("in", [text], iter(())), [text], [], [chunk]))
        return out.getvalue().decode()

    for format in ("jsonl", "csv"):
        assert (
            written(format, Terminal()).lstrip("\ufeff").replace("\r\n", "").strip().isprintable()
        )
    assert json.loads(written("jsonl", Terminal()))[text] == text
    assert text in written("csv", io.BytesIO())

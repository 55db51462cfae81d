import csv
import json
import subprocess
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from kmhas import load
from kmhas.inference.predictor import Predictor
from tests.standins import kmhas, predictions_of, read_jsonl, refusal, report_of, spawn, train


@pytest.fixture(scope="module")
def model(run):
    return load(run, "cpu", "fp32")


def predict(run, *overrides):
    kmhas("predict", f"checkpoint={run}/model", "precision=fp32", *overrides)


def test_the_api_gives_the_run_s_own_predictions(run, model):
    rows = predictions_of(run)
    assert [p.labels for p in model.predict(row["text"] for row in rows)] == [
        row["predicted"] for row in rows
    ]
    assert model.predict(rows[0]["text"]).scores == pytest.approx(rows[0]["scores"], abs=1e-5)
    assert model.predict([]) == []
    assert (
        model.predict(unicodedata.normalize("NFD", "닥쳐")).scores == model.predict("닥쳐").scores
    )


def test_abuse_at_the_end_of_a_long_comment_is_found(run, model):
    rows = predictions_of(run)
    kind, abusive = (
        pick(rows, key=lambda r: r["scores"]["not_hate_speech"])["text"] for pick in (max, min)
    )
    padding, ending = f"{kind} " * 12, f"{abusive} " * 4
    assert (
        model.predict(padding).labels
        == ["not_hate_speech"]
        != model.predict(padding + ending).labels
    )


@given(st.integers(0, 200), st.integers(8, 40))
def test_windows_overlap_and_cover_every_token(model, words, max_length):
    text = " ".join(chr(ord("가") + 28 * (word % 5)) for word in range(words))
    (ids,), (windows, (count,)) = (
        model.tokenizer.ids([text]),
        model.tokenizer.encode_windows([text], max_length, truncate=False),
    )
    rows = [
        windows.ids[start : start + n].tolist()
        for start, n in zip(windows.starts, windows.lengths, strict=True)
    ]
    assert len(rows) == count and set(map(len, rows)) == {min(len(ids), max_length)}
    assert rows[0][:-1] == ids[: len(rows[0]) - 1] and rows[-1][1:] == ids[1 - len(rows[0]) :]
    assert sum(len(row) - 2 for row in rows) >= len(ids) - 2


def test_a_csv_keeps_its_rows_and_columns_and_runs_no_formula(run):
    Path("댓글.csv").write_bytes(
        "번호,댓글,predicted\n007,=1+1,a\n-2,,b\n3,좋아요,@c\n".encode("cp949")
    )
    predict(run, "input=댓글.csv", "output=결과.csv")
    assert Path("결과.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader(Path("결과.csv").read_text("utf-8-sig").splitlines())
    assert header[:5] == ["번호", "댓글", "predicted", "predicted_2", "score_origin_2"]
    assert [row[:3] for row in rows] == [
        ["007", "'=1+1", "a"],
        ["-2", "", "b"],
        ["3", "좋아요", "'@c"],
    ]
    assert "overwrite=true" in refusal(
        "predict", f"checkpoint={run}", "input=댓글.csv", "output=결과.csv"
    )


def test_parquet_keeps_its_types(run, model):
    source = pa.table({"id": pa.array([1, None], pa.int8()), "text": ["좋아요", None]})
    pq.write_table(source, "in.parquet")
    predict(run, "input=in.parquet", "output=out.parquet")
    scored = pq.read_table("out.parquet")
    assert scored.select(["id", "text"]) == source
    assert scored["predicted"].to_pylist() == [p.labels for p in model.predict(["좋아요", ""])]


def test_plain_lines_from_standard_input(run):
    lines = ["text", '"따옴표, 쉼표', "", "NA"]
    job = spawn(
        "predict", f"checkpoint={run}", "input=-", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    output, _ = job.communicate("\n".join(lines).encode())
    assert [json.loads(line)["text"] for line in output.splitlines()] == lines


@pytest.mark.parametrize(
    "comment", ["진짜, 이게 (뭐냐)?", "007", "null", "${oc.env:HOME}", "[a]", "it's \\", ""]
)
def test_one_comment_is_taken_as_it_is(run, comment):
    predict(run, f"comment={comment}", "output=one.jsonl")
    assert [row["text"] for row in read_jsonl(Path("one.jsonl"))] == [comment]


def test_an_interrupted_run_leaves_no_output(run, tmp_path, monkeypatch):
    scores, calls = Predictor.predict, []

    def interrupt_the_second_chunk(self, texts, *rest, **options):
        calls.append(texts)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return scores(self, texts, *rest, **options)

    monkeypatch.setattr(Predictor, "predict", interrupt_the_second_chunk)
    Path("in.txt").write_text("좋아요\n" * 5000, encoding="utf-8")
    with pytest.raises(SystemExit, match="130"):
        predict(run, "input=in.txt", "output=out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


def test_a_model_trained_on_cleaned_text_cleans_what_it_is_given(encoder, tmp_path):
    train(encoder, tmp_path, "data.cleaning=true", "data.limit=40")
    cleaning = load(tmp_path)
    assert (
        cleaning.predict("좋다아아아아 http://a.example").scores
        == cleaning.predict("좋다아아").scores
    )


def test_evaluate_repeats_the_run_s_scores_and_adds_disguises(run, tmp_path):
    kmhas(
        "evaluate",
        f"checkpoint={run}/model",
        "precision=fp32",
        "device=cpu",
        "robustness=true",
        "run_dir=again",
    )
    report = report_of(tmp_path / "again")
    assert report["splits"] == {"test": report_of(run)["splits"]["test"]}
    scores = {name: part["metrics"]["roc_auc"] for name, part in report["robustness"].items()}
    assert len(scores) == 9 and scores["a mixture"] < scores["as written"]
    probes = report["probes"]
    assert sum(part["rows"] for part in probes["by_group"].values()) == 140
    assert [part["rows"] for part in probes["by_kind"].values()][:3] == [140, 60, 130]
    harmful = ["not_hate_speech" not in row["gold"] for row in predictions_of(run)]
    harm = [1 - row["scores"]["not_hate_speech"] for row in predictions_of(run)]
    assert probes["roc_auc"]["as written"] == pytest.approx(roc_auc_score(harmful, harm), abs=0.005)
    assert scores["dropped spaces"] < scores["as written"]
    assert "different run" in refusal("evaluate", f"checkpoint={run}", f"run_dir={run}")


def test_evaluate_on_a_user_s_file_and_with_a_changed_setting(run, tmp_path):
    Path("mine.csv").write_text(
        'text,label\n좋아요,not_hate_speech\n닥쳐,"age,profanity"\n', encoding="utf-8"
    )
    kmhas("evaluate", f"checkpoint={run}", "data=files", "data.test=mine.csv", "run_dir=mine")
    assert predictions_of(tmp_path / "mine")[1]["gold"] == ["profanity", "age"]
    kmhas("evaluate", f"checkpoint={run}", "split=valid", "data.limit=7", "run_dir=few")
    assert report_of(tmp_path / "few")["splits"]["valid"]["rows"] == 7


def test_evaluate_refuses_a_test_split_that_was_cut_again_from_changed_rows(encoder):
    rows = [f"사람 {n},{n % 2}\n" for n in range(60)]
    Path("a.csv").write_text("".join(["text,label\n", *rows]), encoding="utf-8")
    train(encoder, Path("run"), "data=files", "data.train=a.csv")
    kmhas("evaluate", "checkpoint=run")
    Path("a.csv").write_text("".join(["text,label\n", *rows[30:]]), encoding="utf-8")
    assert "has changed" in refusal("evaluate", "checkpoint=run")

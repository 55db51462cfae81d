"""No test row is trained on, no finished model is lost, and no file of the user's is."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kmhas.training.step.step import TrainingStep
from tests.frozen.test_frozen import V1
from tests.standins import (
    ROOT,
    kmhas,
    predictions_of,
    read_jsonl,
    refusal,
    report_of,
    spawn,
    train,
    train_arguments,
)

FILES = ("data=files", "data.train=비밀.csv", "train.epochs=1")


def write_rows(count, name="비밀.csv"):
    rows = (f"사람 {n},{('정상', '욕설')[n % 2]}\n" for n in range(count))
    Path(name).write_text("text,label\n" + "".join(rows), encoding="utf-8")


def held_out(run, *splits):
    return {row["text"] for s in splits for row in read_jsonl(Path(run, f"predictions/{s}.jsonl"))}


def overlap(run):
    return report_of(Path(run))["provenance"]["data"]["shared_with_train"]


def test_going_on_with_a_grown_file_never_tests_on_a_row_that_was_learned(encoder):
    source, learned = encoder, set()
    for generation, count in enumerate((100, 140, 200)):
        write_rows(count)
        run = Path(f"run{generation}")
        train(source, run, *FILES, f"data.split_seed={generation}")
        assert not held_out(run, "valid", "test") & learned
        assert len(held_out(run, "test")) == count // 10
        assert overlap(run) == {"valid": 0, "test": 0}
        learned |= {f"사람 {n}" for n in range(count)} - held_out(run, "valid", "test")
        source = run / "model"
    kmhas("evaluate", f"checkpoint={run}", "run_dir=again")
    assert held_out("again", "test") == held_out(run, "test")


def test_overlap_is_counted_and_null_where_it_is_unknown(encoder, capsys):
    write_rows(100)
    train(encoder, Path("run"), *FILES)
    kmhas("export", "checkpoint=run", "output=export", "lineage=false")
    for model, wanted in (("run", 0), ("export", None)):
        kmhas(
            "evaluate",
            f"checkpoint={model}",
            "data=files",
            "data.test=비밀.csv",
            f"run_dir=on-{model}",
        )
        assert overlap(f"on-{model}") == {"test": wanted}
    assert "test rows already learned by the model: 80" in capsys.readouterr().out
    train("export", Path("child"), *FILES)
    assert overlap("child") == {"valid": None, "test": None}


def test_an_export_names_no_file(encoder):
    write_rows(100)
    train(encoder, Path("run"), *FILES)
    for name, source in (("new", "run"), ("old", V1 / "finished-paper")):
        kmhas("export", f"checkpoint={source}", f"output={name}")
        assert not any(b".csv" in file.read_bytes() for file in Path(name).iterdir())


def test_a_sweeper_s_score_is_not_the_one_that_thresholds_were_fitted_for(run):
    report = report_of(run)
    fitted, unseen = report["splits"]["valid"]["metrics"], report["cross_fitted"]
    assert fitted["f1_macro"] != unseen["f1_macro"] == pytest.approx(fitted["f1_macro"], abs=0.15)


def test_a_run_s_own_config_gives_the_same_run(encoder):
    train(encoder, Path("first"), "data.limit=40", "seed=7")
    kmhas("train", "--config-path", "first", "--config-name", "config", "run_dir=second")
    assert predictions_of(Path("second")) == predictions_of(Path("first"))
    kmhas("train", "-cn", "first/config.yaml", "head=binary", "run_dir=third")
    identity = report_of(Path("third"))["identity"]
    assert (identity["head.name"], identity["seed"]) == ("binary", 7)


def test_merged_labels_are_named(encoder):
    notes = train(encoder, Path("run"), "head=ternary", "data.limit=40")["notes"]
    assert "religion as hate; profanity as offensive; not_hate_speech as none" in notes[-1]


def test_export_replaces_only_its_own_files(run):
    kmhas("export", f"checkpoint={run}", "output=out")
    Path("out/notes.txt").write_text("mine")
    Path("out/model.onnx").write_text("mine")
    again = ("export", f"checkpoint={run}", "output=out", "overwrite=true")
    kmhas(*again)
    assert "model.onnx is not from the earlier export" in refusal(*again, "format=onnx")
    assert Path("out/notes.txt").read_text() == Path("out/model.onnx").read_text() == "mine"


def test_inspect_compare_and_run_dir_overwrite_nothing_unasked(encoder, run):
    for name in ("page.html", "comparison.tex", "resume.safetensors"):
        Path(name).write_text("mine")
    comparing = ("compare", f"runs={run}", "output=.")
    assert "overwrite=true" in refusal("inspect", "data=sample", "output=page.html")
    assert "overwrite=true" in refusal(*comparing)
    assert "not from a kmhas run" in refusal(*train_arguments(encoder, "."))
    assert {file.read_text() for file in Path().glob("[!.]*")} == {"mine"}
    kmhas(*comparing, "overwrite=true")
    kmhas(*comparing)  # its own files, unchanged
    Path("comparison.md").write_text("edited")
    assert "comparison.md exists" in refusal(*comparing)


def test_a_replaced_file_keeps_its_mode_and_its_symlink(run):
    Path("real.jsonl").touch(0o600)
    Path("link.jsonl").symlink_to("real.jsonl")
    kmhas("predict", f"checkpoint={run}", "comment=안녕", "output=link.jsonl", "overwrite=true")
    assert Path("link.jsonl").is_symlink() and read_jsonl(Path("real.jsonl"))[0]["text"] == "안녕"
    assert Path("real.jsonl").stat().st_mode & 0o777 == 0o600


def test_a_killed_command_s_partial_file_is_removed_by_the_next(run):
    code = (
        "import os, pathlib, kmhas.files\n"
        "with kmhas.files.staged(pathlib.Path('out.jsonl')) as path: path.touch(); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert list(Path().glob(".*.partial"))
    kmhas("predict", f"checkpoint={run}", "comment=안녕", "output=out.jsonl")
    assert [path.name for path in Path().iterdir()] == ["out.jsonl"]


@pytest.mark.parametrize(
    "stage", ["kmhas.model.encoders.Encoder.save", "kmhas.reporting.report.write_json"]
)
def test_after_a_failure_at_the_end_the_same_command_takes_no_step(encoder, monkeypatch, stage):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    train(encoder, Path("whole"), "data.limit=70")
    with monkeypatch.context() as patch:
        patch.setattr(stage, disk_full)
        assert "No space" in refusal(*train_arguments(encoder, Path("run"), "data.limit=70"))
    monkeypatch.setattr(TrainingStep, "__call__", None)
    train(encoder, Path("run"), "data.limit=70")
    assert predictions_of(Path("run")) == predictions_of(Path("whole"))


def test_a_disk_without_room_is_refused_before_training(encoder, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "has no room" in refusal(*train_arguments(encoder, Path("run")))
    assert not Path("run/log.jsonl").exists()


def test_a_korean_file_name_under_an_ascii_locale(encoder):
    write_rows(100)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert spawn(*train_arguments(encoder, "run", *FILES), env=ascii_locale).wait() == 0
    assert report_of(Path("run"))["provenance"]["data"]["files"][0]["name"] == "비밀.csv"


def test_escape_sequences_never_reach_the_terminal(capsys):
    rows = [
        {"text": f"글 {n} \x1b[2J", "label": ("none", "\x1b]0x\x07\x9b")[n % 2]} for n in range(60)
    ]
    Path("a.json").write_text(json.dumps(rows))
    data = ("data=files", "data.train=a.json")
    kmhas("inspect", *data)
    kmhas("baseline", *data, "recipe.wanted_precision=0.999")
    shown = "".join(capsys.readouterr()) + refusal("inspect", *data, "data.clean_label=x")
    assert "]0x" in shown and not {"\x1b", "\x07", "\x9b"} & set(shown)

"""What released versions stored still opens, scores alike and resumes."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from kmhas import load
from kmhas.runs import migrations
from kmhas.runs.folder import stored_identity
from tests.commands.test_sweeps import table_of
from tests.standins import kmhas, predictions_of, refusal, report_of, scores_of, train
from tests.training.test_resume import stop_at

V1, V2, V3 = (Path(__file__).with_name(name) for name in ("v1", "v2", "v3"))
SETTINGS = ("data=files", "data.train=comments.csv", "train.epochs=8", "train.lr=1e-2")
RECIPES = {"default": ("recipe=default",), "paper": ("recipe=paper", "head=binary")}
AS_IN_V1 = [f"{key}={json.dumps(value)}" for key, value in migrations.ADDED.items()]


@pytest.fixture(autouse=True, params=[V1, V2, V3], ids=["v1", "v2", "v3"])
def frozen(request, tmp_path):
    shutil.copytree(V1 / "encoder", tmp_path / "encoder")
    shutil.copy(V1 / "comments.csv", tmp_path)
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return request.param


def as_frozen(frozen, recipe):
    settings = [*SETTINGS, "train.max_length=32", *RECIPES[recipe]]
    if recipe == "default":
        settings.append("recipe.repair_vocabulary=true")
    if recipe == "default" and frozen != V1:
        settings.append("recipe.harmless_share=0.375")
    return settings


def train_as_frozen(frozen, recipe, folder, *overrides, encoder="encoder"):
    return train(encoder, Path(folder), *as_frozen(frozen, recipe), *overrides)


def stored(name):
    return json.loads(Path(name).read_bytes())


def curve_of(report):
    return {entry["step"]: entry["loss"] for entry in report["history"] if "loss" in entry}


@pytest.mark.parametrize("folder", ["finished-default", "finished-paper", "onnx", "onnx-int8"])
def test_a_model_scores_as_it_did(frozen, folder):
    model, tolerance = load(folder, "cpu", "fp32"), 0.02 if "int8" in folder else 1e-5
    # The last text is long. Releases before format version 3 did not score it by its passages.
    is_rescored = model.manifest.windows and frozen != V3
    for wanted in stored("predictions.json")[folder][: -1 if is_rescored else None]:
        prediction = model.predict(wanted["text"])
        assert prediction.scores == pytest.approx(wanted["scores"], abs=tolerance)
        assert prediction.labels == wanted["labels"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_stopped_run_ends_as_it_would_have(frozen, recipe):
    resumed, finished = Path(f"stopped-{recipe}"), frozen / f"finished-{recipe}"
    stop_at(30, "encoder", resumed, *as_frozen(frozen, recipe))
    assert train_as_frozen(frozen, recipe, resumed)["resumed_from"] == [21, 30]
    torch.testing.assert_close(scores_of(resumed), scores_of(finished), atol=2e-3, rtol=0)


@pytest.mark.parametrize("frozen", [V2], indirect=True)
def test_a_run_that_stopped_on_the_padded_path_ends_on_it(frozen):
    resumed = Path("stopped-distilbert")
    report = train_as_frozen(
        frozen, "default", resumed, "recipe.harmless_share=0", encoder="distilbert"
    )
    assert report["resumed_from"] == [21] and report["speed"]["path"] == "padded"
    assert curve_of(report)[64] == pytest.approx(
        stored("loss_curve.json")["distilbert"][-1][1], abs=1e-5
    )
    torch.testing.assert_close(
        scores_of(resumed), scores_of(Path("finished-distilbert")), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("frozen", [V3], indirect=True)
def test_stopped_adaptation_resumes():
    kmhas("adapt", "encoder=auto", "encoder.source=encoder", "data=files", "train.max_length=32",
          "data.train=comments.csv", "train.epochs=4", "train.lr=1e-2", "train.device=cpu",
          "train.precision=fp32", "run_dir=stopped-adapted")  # fmt: skip
    actual, expected = (report_of(Path(f"{state}-adapted")) for state in ("stopped", "finished"))
    assert actual["resumed_from"] == [11]
    assert actual["held_out"] == pytest.approx(expected["held_out"], rel=1e-3)


@pytest.mark.parametrize("frozen", [V3], indirect=True)
def test_adapted_encoder_can_be_fine_tuned(frozen):
    train_as_frozen(frozen, "paper", "run", "train.epochs=1", encoder="finished-adapted")
    assert stored("run/model/tokenizer.json") == stored("finished-adapted/model/tokenizer.json")


@pytest.mark.parametrize("frozen", [V2, V3], indirect=True)
def test_a_stopped_student_ends_as_it_would_have():
    resumed = Path("stopped-student")
    kmhas("distill", "checkpoint=finished-default", "data.train=comments.csv", "layers=1",
          "train.epochs=4", "train.lr=1e-2", "train.device=cpu", "train.precision=fp32",
          f"run_dir={resumed}")  # fmt: skip
    assert report_of(resumed)["resumed_from"] == [11]
    torch.testing.assert_close(
        scores_of(resumed), scores_of(Path("finished-student")), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_finished_run_is_recognised_and_evaluates_alike(frozen, recipe):
    folder = Path(f"finished-{recipe}")
    assert train_as_frozen(frozen, recipe, folder) == report_of(frozen / folder)
    kmhas("evaluate", f"checkpoint={folder}", "data.train=comments.csv", "precision=fp32",
          "device=cpu", "run_dir=again")  # fmt: skip
    again, before = (predictions_of(run) for run in (Path("again"), folder))
    assert [(p["text"], p["predicted"]) for p in again] == [
        (p["text"], p["predicted"]) for p in before
    ]


def test_stored_runs_compare_and_export():
    kmhas("compare", "runs=.", "output=tables")
    runs = set(Path().glob("finished-*")) - {Path("finished-adapted")}
    scores = [report_of(run)["splits"]["test"]["metrics"] for run in runs]
    rows = [row for row in table_of(Path("tables")) if row["status"] == "finished"]
    assert sorted(float(row["f1_micro"]) for row in rows) == sorted(s["f1_micro"] for s in scores)
    kmhas("export", "checkpoint=finished-default", "output=hf")
    wanted = stored("predictions.json")["finished-default"][2]
    assert load("hf", "cpu", "fp32").predict(wanted["text"]).scores == pytest.approx(
        wanted["scores"], abs=1e-5
    )


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_seeded_loss_curve_is_unchanged(frozen, recipe, monkeypatch):
    retired = migrations.retired(stored_identity(f"finished-{recipe}").settings)
    monkeypatch.setattr("kmhas.training.run.retired", lambda _: retired)
    report = train_as_frozen(frozen, recipe, "again", *(AS_IN_V1 if frozen == V1 else ()))
    assert curve_of(report) == pytest.approx(dict(stored("loss_curve.json")[recipe]), abs=1e-4)


def test_seeds_of_one_recipe_are_averaged_across_releases(frozen):
    shutil.move("finished-paper", "runs/old")
    train_as_frozen(frozen, "paper", "runs/new", "seed=1")
    kmhas("compare", "runs=runs")
    assert [row["seeds"] for row in table_of(Path("runs"))] == ["2"]


def test_only_the_retired_settings_that_made_a_difference_are_kept(frozen):
    kept = {r: migrations.retired(stored_identity(f"finished-{r}").settings) for r in RECIPES}
    first = (
        {"recipe.disguise_rules": 1, "recipe.teacher_solver": "liblinear"} if frozen == V1 else {}
    )
    second = {"recipe.all_syllables": False} if frozen != V3 else {}
    assert kept == {"paper": {}, "default": first | second}


def test_a_stored_configuration_repeats_its_run():
    kmhas("train", "--config-dir", "finished-paper", "data.train=comments.csv", "run_dir=again")
    assert curve_of(report_of(Path("again"))) == pytest.approx(
        dict(stored("loss_curve.json")["paper"]), abs=1e-4
    )


@pytest.mark.parametrize("frozen", [V1, V2], indirect=True)
def test_an_export_without_a_lineage_is_not_tuned_on_its_training_file():
    settings = ("checkpoint=onnx", "wanted_recall=0.9", "output=out")
    assert "trained on this file" in refusal(
        "tune", *settings, "data=files", "data.valid=comments.csv"
    )
    kmhas("tune", *settings, "data.train=comments.csv")
    assert " on 28 rows" in Path("out/README.md").read_text("utf-8")


@pytest.mark.parametrize("frozen", [V1], indirect=True)
def test_the_first_release_s_comparison_is_replaced_and_kept():
    kmhas("compare", "runs=.", "output=comparison")
    assert "best" in table_of(Path("comparison"))[0]
    for file in (V1 / "comparison").iterdir():
        assert Path(f"comparison/comparison-0.1.0{file.suffix}").read_bytes() == file.read_bytes()


@pytest.mark.parametrize("frozen", [V2], indirect=True)
def test_settings_that_did_nothing_do_not_strand_their_run():
    stored = Path("stopped-paper/config.yaml")
    stored.write_text(stored.read_text("utf-8").replace("_share: 0.0", "_share: 0.5"), "utf-8")
    idle = ("recipe.harmless_share=0.5", "recipe.disguised_share=0.5")
    assert train_as_frozen(V2, "paper", "stopped-paper", *idle)["resumed_from"] == [21]

import csv
import gc
import json
import statistics

import pytest
import torch
import yaml

from tests.standins import QUICK, kmhas, refusal, report_of, spawn


def sweep_arguments(encoder, *overrides):
    return [
        "train",
        "-m",
        "encoder=auto",
        f"encoder.source={encoder}",
        "run_dir=훑기",
        *QUICK,
        "data.limit=40",
        *overrides,
    ]


def table_of(folder):
    with (folder / "comparison.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_sweep_survives_a_failed_job_and_skips_finished_ones_next_time(encoder, tmp_path, capsys):
    arguments, folder = (
        sweep_arguments(encoder, "train.lr=1e30,3e-3,1e-2", "seed=1,2"),
        tmp_path / "훑기",
    )
    assert "not finite" in refusal(*arguments)
    assert "±" in capsys.readouterr().out
    rows = {row["model"]: row for row in table_of(folder)}
    assert [row["status"][:6] for row in rows.values()] == ["finish"] * 2 + ["failed"] * 2
    runs = [folder / f"auto_sample_default_lr-0.003_seed{seed}" for seed in (1, 2)]
    scores = [report_of(run)["splits"]["test"]["metrics"]["f1_micro"] for run in runs]
    averaged = rows["auto train.lr=0.003"]
    assert float(averaged["f1_micro"]) == statistics.mean(scores)
    assert float(averaged["f1_micro_std"]) == statistics.stdev(scores)
    assert "**" in (folder / "comparison.md").read_text("utf-8")
    assert r"\textbf{" in (folder / "comparison.tex").read_text("utf-8")

    written = [(run / "report.json").stat().st_mtime_ns for run in runs]
    refusal(*arguments)
    assert written == [(run / "report.json").stat().st_mtime_ns for run in runs]


def test_each_task_gets_its_own_table_and_each_job_a_clean_state(encoder, tmp_path):
    def live_parameters():
        gc.collect()
        return sum(type(thing) is torch.nn.Parameter for thing in gc.get_objects())

    before = live_parameters()
    kmhas(*sweep_arguments(encoder, "head=binary,ternary", "train.precision=auto,fp32"))
    tasks = {row["task"] for row in table_of(tmp_path / "훑기")}
    assert tasks == {"sample (2 classes), test", "sample (3 classes), test"}
    assert live_parameters() <= before


def test_optuna_gets_the_cross_fitted_validation_score(encoder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    arguments = [
        a
        for a in sweep_arguments(encoder, "hydra/sweeper=search", "hydra.sweeper.n_trials=2")
        if "train.lr" not in a
    ]
    kmhas(*arguments)
    best = yaml.safe_load((tmp_path / "훑기/optimization_results.yaml").read_text())["best_value"]
    reports = [report_of(path.parent) for path in (tmp_path / "훑기").glob("*/report.json")]
    assert len(reports) == 2 and best == max(r["cross_fitted"]["f1_macro"] for r in reports)


def test_local_gpus_gives_each_worker_its_own(encoder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    arguments = sweep_arguments(encoder, "hydra/launcher=local_gpus", "seed=1,2")
    with (tmp_path / "stderr").open("w") as stderr:
        assert spawn(*arguments, env={"CUDA_VISIBLE_DEVICES": "4,7"}, stderr=stderr).wait() == 0
    log = (tmp_path / "stderr").read_text("utf-8")
    assert "on GPU 4" in log and "on GPU 7" in log
    assert table_of(tmp_path / "훑기")[0]["seeds"] == "2"


def test_fetch_takes_a_sweep_s_settings_and_writes_nothing(encoder, tmp_path, capsys):
    kmhas(
        "fetch",
        "encoder=mbert,kobert",
        f"encoder.source={encoder}",
        "data=sample",
        "seed=1,2",
        "hydra/launcher=slurm",
    )
    assert capsys.readouterr().out.count("is ready") == 3 and not list(tmp_path.iterdir())


def test_the_best_system_is_chosen_on_validation(tmp_path):
    for method, valid in (("char-ngram", 0.1), ("nb-bow", 0.9)):
        kmhas("baseline", "data=sample", f"method={method}", f"run_dir=runs/{method}")
        report = report_of(tmp_path / "runs" / method)
        report["cross_fitted"]["f1_macro"] = valid
        (tmp_path / "runs" / method / "report.json").write_text(json.dumps(report))
    kmhas("compare", "runs=runs")
    ngrams, bayes = table_of(tmp_path / "runs")
    assert float(ngrams["f1_macro"]) > float(bayes["f1_macro"])
    assert (ngrams["best"], bayes["best"]) == ("False", "True")
    lines = (tmp_path / "runs/comparison.md").read_text("utf-8").splitlines()
    assert [line.split()[1] for line in lines if "**" in line] == ["**nb-bow**"]

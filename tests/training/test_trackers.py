"""A resumed run is one run in each tracker, and its test scores arrive. They all run offline."""

import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import Mock

import pytest

from kmhas.errors import Stopped
from kmhas.training.trackers import _finish_with_status
from tests.standins import refusal, train, train_arguments
from tests.training.test_resume import stop_at


def resumed(encoder, tracker):
    pytest.importorskip(tracker, reason=f"needs {tracker}")
    settings = (f"train.trackers=[{tracker}]", "data.limit=64")
    stop_at(2, encoder, Path("run"), *settings)
    return train(encoder, Path("run"), *settings)["splits"]["test"]["metrics"]["f1_micro"]


def test_tensorboard(encoder):
    score = resumed(encoder, "tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (event,) = EventAccumulator("run/kmhas").Reload().Scalars("test/f1_micro")
    assert (event.step, event.value) == (4, pytest.approx(score))


def test_mlflow(encoder, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    score = resumed(encoder, "mlflow")
    import mlflow

    (run,) = mlflow.search_runs(experiment_names=["kmhas"], output_format="list")
    assert run.data.metrics["test/f1_micro"] == score
    epochs = mlflow.MlflowClient().get_metric_history(run.info.run_id, "epoch")
    assert [epoch.value for epoch in epochs] == [1, 2]


def test_mlflow_records_failed_stopped_and_finished_runs(encoder, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")

    def get_statuses():
        runs = mlflow.search_runs(experiment_names=["kmhas"], output_format="list")
        return {run.info.run_name: run.info.status for run in runs}

    settings = ("train.trackers=[mlflow]", "data.limit=64")
    refusal(*train_arguments(encoder, "diverged", *settings, "train.lr=1e30"))
    stop_at(2, encoder, Path("resumed"), *settings, number=signal.SIGUSR1)
    assert get_statuses() == {"diverged": "FAILED", "resumed": "KILLED"}
    train(encoder, Path("resumed"), *settings)
    assert get_statuses() == {"diverged": "FAILED", "resumed": "FINISHED"}


@pytest.mark.parametrize(
    ("error", "mlflow_status", "wandb_exit_code", "preempted"),
    [
        (OSError(), "FAILED", 1, False),
        (Stopped(), "KILLED", 1, True),
        (SystemExit(-1), "KILLED", 1, True),  # submitit's signal handler raises it
        (Stopped(by_keyboard=True), "KILLED", 255, False),
        (KeyboardInterrupt(), "KILLED", 255, False),
    ],
)
def test_exception_sets_run_status(monkeypatch, error, mlflow_status, wandb_exit_code, preempted):
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := Mock())
    wandb_tracker, mlflow_tracker = Mock(), Mock()
    wandb_tracker.name, mlflow_tracker.name = "wandb", "mlflow"
    with suppress(type(error)), ExitStack() as stack:
        for tracker in (wandb_tracker, mlflow_tracker):
            stack.enter_context(_finish_with_status(tracker))
        raise error
    mlflow.end_run.assert_called_once_with(mlflow_status)
    wandb_tracker.tracker.finish.assert_called_once_with(exit_code=wandb_exit_code)
    assert wandb_tracker.tracker.mark_preempting.called == preempted


def test_signal_before_training_ends_tracker_run(encoder, monkeypatch):
    tracker_module = pytest.importorskip("torch.utils.tensorboard")
    monkeypatch.setattr(tracker_module.SummaryWriter, "close", close := Mock())
    monkeypatch.setattr(
        "kmhas.training.finetune.load_encoder", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    with pytest.raises(SystemExit, match="75"):
        train(encoder, Path("run"), "train.trackers=[tensorboard]")
    close.assert_called()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_wandb(encoder, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    resumed(encoder, "wandb")
    parts = sorted(Path("wandb").glob("offline-run-*/*.wandb"))
    assert len({part.name for part in parts}) == 1 and b"test/f1_micro" in parts[-1].read_bytes()

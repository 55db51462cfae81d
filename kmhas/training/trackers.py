"""Sending a run's figures to TensorBoard, W&B or MLflow, as one run however often it resumes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.tracking import filter_trackers

from kmhas.config.training import RunConfig
from kmhas.errors import KmhasError, Stopped
from kmhas.files import read_json, write_json
from kmhas.runs.folder import stored_identity
from kmhas.runs.report import REPORT_FILE, FinishedRun, is_adaptation
from kmhas.training.stopping import exit_on_stop_signals

IDS_FILE = ".trackers.json"  # the run's id in each tracker
WANDB_KILLED_EXIT_CODE = 255  # what wandb's exit hook reports for Ctrl-C


def start_trackers(
    config: RunConfig, folder: Path, accelerator: Accelerator, stack: ExitStack
) -> None:
    wanted, record = config.train.trackers, folder / IDS_FILE
    accelerator.project_configuration.set_directories(str(folder))
    accelerator.log_with = filter_trackers(wanted, accelerator.logging_dir)
    if missing := set(wanted) - set(map(str, accelerator.log_with)):
        raise KmhasError(f"train.trackers needs a package: pip install {' '.join(missing)}")
    ids = read_json(record) if record.exists() and stored_identity(folder) else {}
    if "mlflow" in wanted and not _mlflow_has(ids.get("mlflow")):
        ids.pop("mlflow", None)
    options = {
        "wandb": {"name": folder.name, "id": ids.get("wandb"), "resume": "allow"},
        "mlflow": {"run_name": folder.name, "run_id": ids.get("mlflow")},
    }
    settings = {key: str(value) for key, value in config.learning_settings().items()}
    accelerator.init_trackers("kmhas", settings, options)
    if accelerator.trackers:  # the training loop handles signals only while it runs
        stack.enter_context(exit_on_stop_signals())
    for tracker in accelerator.trackers:
        stack.enter_context(_finish_with_status(tracker))
        if tracker.name == "wandb":
            ids["wandb"] = tracker.tracker.id
        elif tracker.name == "mlflow":
            ids["mlflow"] = tracker.tracker.info.run_id
    if ids:
        write_json(record, ids)


@contextmanager
def _finish_with_status(tracker: Any) -> Iterator[None]:
    """End the tracker's run as the block ends. Accelerate's `finish` always reports success."""
    try:
        yield
    except BaseException as error:
        failed = isinstance(error, Exception)
        by_keyboard = isinstance(error, KeyboardInterrupt) or (
            isinstance(error, Stopped) and error.by_keyboard
        )
        if tracker.name == "wandb":
            if not (failed or by_keyboard):
                tracker.tracker.mark_preempting()
            tracker.tracker.finish(exit_code=WANDB_KILLED_EXIT_CODE if by_keyboard else 1)
        elif tracker.name == "mlflow":
            import mlflow

            mlflow.end_run("FAILED" if failed else "KILLED")
        else:
            tracker.finish()
        raise
    tracker.finish()


def _mlflow_has(run_id: str | None) -> bool:
    """Its store may have changed, or the run been deleted, since the job stopped."""
    import mlflow

    with suppress(mlflow.MlflowException):
        return run_id is not None and mlflow.get_run(run_id).info.lifecycle_stage == "active"
    return False


def log_final_scores(folder: Path, accelerator: Accelerator) -> None:
    if accelerator.trackers and (folder / REPORT_FILE).exists() and not is_adaptation(folder):
        report = FinishedRun.read(folder).report
        scores = {f"test/{name}": own for name, own in report.metrics.items() if own is not None}
        accelerator.log(scores, step=report.speed.steps if report.speed else 0)

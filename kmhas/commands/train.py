from typing import TYPE_CHECKING

from kmhas import jobs
from kmhas.commands.hydra_app import Command
from kmhas.config.training import FineTuneConfig

if TYPE_CHECKING:
    from kmhas.runs.report import FinishedRun

HELP = """
Fine-tune an encoder, write a run folder and print the six metrics. The same command again
resumes a run that was stopped.

Examples:
  kmhas train experiment=demo
  kmhas train encoder=kobert data=beep
  kmhas train encoder=mbert recipe=paper data.path=corpora/K-MHaS run_dir=runs/paper
  kmhas train data=files data.train=댓글.xlsx data.text=댓글 data.labels=분류
  kmhas train -m encoder=koelectra,kobert,krbert-char,mbert seed=1,2,3 run_dir=runs/sweep
"""


def train(config: FineTuneConfig) -> float | None:
    return announce(jobs.train(config, {}), config.train.select_by)


def announce(run: "FinishedRun | None", metric: str) -> float | None:
    """Print a run's report, and return the score that a sweeper gets."""
    from kmhas.reporting.sections import print_report

    if run is None:
        return None
    print_report(run)
    return run.report.selection_score(metric)


COMMAND = Command("train", FineTuneConfig, train, HELP, sweeps="runs")

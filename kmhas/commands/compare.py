from kmhas import jobs
from kmhas.commands.hydra_app import Command
from kmhas.config.commands import CompareConfig

HELP = """
Set every run under a folder side by side, a table a task, averaged over seeds. The tables are
printed, and written into the folder as comparison.md, .csv, .tex and .html.

Examples:
  kmhas compare runs=runs/sweep
  kmhas compare runs=runs/sweep metric=f1_micro output=paper/tables
"""


def compare(config: CompareConfig) -> None:
    jobs.compare(config)


COMMAND = Command("compare", CompareConfig, compare, HELP)

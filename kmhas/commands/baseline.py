from kmhas import jobs
from kmhas.commands.hydra_app import Command, given_keys
from kmhas.commands.train import announce
from kmhas.config.training import METHODS, BaselineConfig

HELP = f"""
Run a baseline, and write the same report as `kmhas train`, so that `kmhas compare` shows both.
The methods: {", ".join(METHODS)}.

Examples:
  kmhas baseline method=char-ngram
  kmhas baseline method=term-match data=beep lexicon=my-words.txt
  kmhas baseline -m method=lexcheck,nb-bow,svm-tfidf,cnn data=otam run_dir=runs/otam
"""


def baseline(config: BaselineConfig) -> float | None:
    return announce(jobs.baseline(config, given_keys(), {}), config.train.select_by)


COMMAND = Command("baseline", BaselineConfig, baseline, HELP, sweeps="runs")

from kmhas.commands.hydra_app import Command, given_keys
from kmhas.config.commands import TuneConfig

HELP = """
Set a model's operating point for a wanted precision or recall of "any harm", on its validation
rows or on your own file, and write the model with that rule into a new folder.

Examples:
  kmhas tune checkpoint=runs/mine wanted_precision=0.9 output=exports/precise
  kmhas tune checkpoint=exports/int8 wanted_recall=0.95 data=files data.valid=ours.csv output=eager
"""


def tune(config: TuneConfig) -> None:
    from kmhas.inference import tuning

    tuning.tune(config, given_keys(), {})


COMMAND = Command("tune", TuneConfig, tune, HELP)

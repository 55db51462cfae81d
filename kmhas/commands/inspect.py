from kmhas import jobs
from kmhas.commands.hydra_app import Command
from kmhas.config.commands import InspectConfig

HELP = """
Describe a corpus: labels, co-occurrence, keywords, lengths, repeats and overlap. With an encoder,
also how much of the text its tokenizer does not know, and how much it would truncate.

Examples:
  kmhas inspect data=beep
  kmhas inspect data=files data.train=댓글.xlsx encoder=kobert output=corpus.html
"""


def inspect(config: InspectConfig) -> None:
    jobs.inspect(config, {})


COMMAND = Command("inspect", InspectConfig, inspect, HELP)

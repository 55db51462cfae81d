from kmhas.commands.hydra_app import Command
from kmhas.config.training import FineTuneConfig

HELP = """
Download and check the encoders and the data that a job or a sweep needs, so that it can run on
nodes with no network. It takes the same settings as `kmhas train`.

Examples:
  kmhas fetch encoder=koelectra,kobert,krbert-char,mbert data=kmhas,beep
  kmhas fetch experiment=paper-multilabel
"""

_fetched: set[str] = set()  # a sweep's jobs mostly need the same things


def fetch(config: FineTuneConfig) -> None:
    from kmhas.corpora.loading import load_corpus
    from kmhas.model.encoders import load_tokenizer
    from kmhas.studies.beep import contest_writer

    if repr(config.data) not in _fetched:
        rows = load_corpus(config.data).sizes
        contest_writer(config.data)  # which downloads BEEP!'s unlabelled file
        print(f"data={config.data.name} is ready: {rows}")
    if repr(config.encoder) not in _fetched:
        load_tokenizer(config.encoder, with_weights=True)
        print(f"encoder={config.encoder.name} is ready: {config.encoder.source}")
    _fetched.update((repr(config.data), repr(config.encoder)))


COMMAND = Command("fetch", FineTuneConfig, fetch, HELP, sweeps="plain")

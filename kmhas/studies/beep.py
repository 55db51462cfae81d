"""The file that BEEP!'s Kaggle contests take."""

import csv
from pathlib import Path

from kmhas.config.data import DataConfig
from kmhas.corpora.download import PinnedFile
from kmhas.corpora.published import BEEP_REPOSITORY, find_file
from kmhas.decision.rule import DecisionRule
from kmhas.files import staged
from kmhas.reporting.report import AfterScoring, Scorer
from kmhas.tables.readers import open_table
from kmhas.tables.text import spreadsheet_safe

UNLABELLED = PinnedFile(
    BEEP_REPOSITORY, "test.no_label.tsv", "14b36a4588fc5e9f9c0b6ebed842549b173345c4"
)
# Each contest's classes, in the order of their numbers.
CONTESTS = (("none", "offensive", "hate"), ("none", "gender", "others"), ("none", "gender"))


def contest_writer(config: DataConfig) -> AfterScoring | None:
    """The contest's comments are read now, so that a failed download costs no training."""
    if config.name != "beep" or config.gold_bias:
        return None
    if config.path and not any(
        Path(config.path, own, UNLABELLED.path).is_file() for own in ("", "beep")
    ):
        return None  # training does not need it
    with open_table(find_file(config, UNLABELLED), "comments") as table:
        texts = table.texts("comments")[: config.limit]

    def write(folder: Path, rule: DecisionRule, score: Scorer) -> None:
        classes = next((names for names in CONTESTS if set(names) == set(rule.space.names)), None)
        if classes is None:
            return
        numbers = (classes.index(name) for (name,) in rule.space.named(rule.decide(score(texts))))
        rows = zip(map(spreadsheet_safe, texts), numbers, strict=True)
        with (
            staged(folder / "predictions" / "kaggle.csv") as partial,
            partial.open("w", encoding="utf-8", newline="") as out,
        ):
            csv.writer(out).writerows([("comments", "label"), *rows])

    return write

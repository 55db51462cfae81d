"""Building and writing the report that every model ends in."""

import importlib
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

from kmhas.corpora.corpus import Corpus
from kmhas.corpora.description import DataDescription
from kmhas.corpora.lineage import Lineage
from kmhas.decision.explain import Word, explain
from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError
from kmhas.files import write_json, write_text
from kmhas.labels.mapping import LabelMap
from kmhas.labels.space import LabelSpace
from kmhas.metrics import breakdowns
from kmhas.metrics.intervals import intervals
from kmhas.metrics.outcomes import Outcomes
from kmhas.metrics.records import Probes, SplitScores
from kmhas.progress import in_chunks
from kmhas.reporting.false_alarms import false_alarms
from kmhas.reporting.pages import report_page
from kmhas.reporting.sections import report_markdown
from kmhas.runs.identity import Identity
from kmhas.runs.predictions import predictions_file, write_predictions
from kmhas.runs.report import REPORT_FILE, About, FinishedRun, Provenance, Report, Training
from kmhas.tables.text import is_korean
from kmhas.version import __version__

LIBRARIES = ("torch", "transformers", "tokenizers", "datasets", "accelerate", "scikit-learn")
UNKNOWN_OVERLAP = (
    "Not all of this model's training rows are on record, so it may have been trained on some of "
    "the rows that are scored here."
)

Scorer = Callable[[list[str]], np.ndarray]  # from texts to [texts, labels] scores
AfterScoring = Callable[[Path, DecisionRule, Scorer], None]  # adds a study's files to a run folder


@dataclass(frozen=True)
class ScoredSplit:
    name: str
    texts: list[str]
    other_columns: list[dict[str, str]]
    rule: DecisionRule
    outcomes: Outcomes
    explain: Callable[[list[int]], list[list[Word]]]  # the words behind these rows' verdicts
    probe: Callable[[], Probes | None]  # the model's false alarms, if they apply to it


def score_texts(texts: list[str], score: Scorer) -> np.ndarray:
    scores = np.concat([score(chunk) for chunk in in_chunks(texts, "Scoring", len(texts))])
    if not np.isfinite(scores).all():
        raise KmhasError("the model gives scores that are not finite")
    return scores


def score_split(
    corpus: Corpus, split: str, rule: DecisionRule, score: Scorer, shared: LabelMap | None = None
) -> ScoredSplit:
    """With `shared`, the model decides by its own rule, and its answers are then mapped."""
    texts = corpus.texts(split)
    scores = score_texts(texts, score)

    def explain_rows(rows: list[int]) -> list[list[Word]]:
        return explain([texts[row] for row in rows], scores[rows], rule, score) if rows else []

    def probe() -> Probes | None:
        applies = rule.space.knows_harm and is_korean(texts) and not corpus.config.gold_bias
        return false_alarms(rule, score) if applies else None

    shown, space = rule, shared.target if shared else rule.space
    answers = rule.decide(scores), scores
    if shared and space != rule.space:
        shown, answers = DecisionRule(space), (shared.indicators(answers[0]), shared.scores(scores))
    outcomes = Outcomes(corpus.gold(split, space), *answers, space.multilabel)
    return ScoredSplit(
        split, texts, corpus.split(split).other_columns, shown, outcomes, explain_rows, probe
    )


def preload_report_modules() -> None:
    """Import scikit-learn, `datasets` and `evaluate`, which take over a second, ahead of use."""
    for name in ("sklearn.metrics", "kmhas.metrics.metric"):
        importlib.import_module(name)


def summarise(outcomes: Outcomes, space: LabelSpace) -> SplitScores:
    from kmhas.metrics.metric import SixMetrics

    references = outcomes.gold.astype(float) if space.multilabel else outcomes.gold.argmax(axis=1)
    summary = SplitScores(
        rows=len(outcomes),
        metrics=SixMetrics(space.multilabel).compute(
            predictions=outcomes.scores, references=references, decisions=outcomes.predicted
        ),
        intervals=intervals(outcomes),
        calibration_error=breakdowns.calibration_error(outcomes),
        by_label=breakdowns.by_label(outcomes, space.names),
        by_label_count=breakdowns.by_label_count(outcomes),
    )
    if space.multilabel:
        summary.by_combination = breakdowns.by_combination(outcomes, space.names)
    if space.knows_harm:
        gold, flagged = space.harmful(outcomes.gold), space.harmful(outcomes.predicted)
        harm = space.harm(outcomes.scores)
        pairs = (~gold, gold), (~flagged, flagged), (1 - harm, harm)
        gold, flagged, harm = map(np.column_stack, pairs)
        binary = Outcomes(gold, flagged, harm, multilabel=False)
        summary.hate_against_not = breakdowns.hate_against_not(binary)
        summary.any_harm = breakdowns.any_harm(binary)
    return summary


def provenance(model: About, data: DataDescription) -> Provenance:
    versions = {"kmhas": __version__, "python": platform.python_version()}
    versions |= {library: version(library) for library in LIBRARIES}
    return Provenance(**msgspec.structs.asdict(model), versions=versions, data=data)


def build_report(
    identity: Identity,
    corpus: Corpus,
    lineage: Lineage,
    scored: Sequence[ScoredSplit],
    model: About,
    training: Training,
) -> Report:
    rule = scored[0].rule
    report = Report(
        **msgspec.structs.asdict(training),
        rule=rule,
        splits={split.name: summarise(split.outcomes, rule.space) for split in scored},
        probes=scored[-1].probe(),
        provenance=provenance(model, corpus.describe(lineage)),
        flat_identity=identity.flat(),
    )
    report.notes = [*corpus.notes, *corpus.map_onto(rule.space).notes("the data"), *training.notes]
    if not lineage.complete:
        report.notes.append(UNKNOWN_OVERLAP)
    return report


def write_report(folder: Path, report: Report, scored: Sequence[ScoredSplit]) -> FinishedRun:
    """report.json is written last, so it marks a finished run."""
    for split in scored:
        path = predictions_file(folder, split.name)
        write_predictions(path, split.texts, split.other_columns, split.outcomes, report.rule.space)
    write_text(folder / "report.md", report_markdown(report))
    last = scored[-1]
    write_text(folder / "report.html", report_page(report, last.texts, last.outcomes, last.explain))
    write_json(folder / REPORT_FILE, report)
    return FinishedRun(folder, report)

"""report.html: one page that needs no other file, no script and no network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kmhas.decision.explain import Word
from kmhas.labels.space import LabelSpace
from kmhas.metrics.outcomes import Outcomes
from kmhas.reporting import sections
from kmhas.reporting.charts import Bar, BarChart, Heatmap, Line, LineChart
from kmhas.reporting.grid import HEADINGS, number
from kmhas.reporting.templating import render
from kmhas.runs.report import LogEntry, Report

Explain = Callable[[list[int]], list[list[Word]]]

MISTAKES_SHOWN, CHARACTERS_SHOWN, WORDS_HIGHLIGHTED = 25, 600, 3
MOST_LABELS_DRAWN = 12


@dataclass(frozen=True)
class Mistake:
    pieces: list[tuple[str, float]]  # the comment, and how strongly to highlight each piece
    gold: list[str]
    predicted: list[str]
    confidence: float


def report_page(report: Report, texts: Sequence[str], outcomes: Outcomes, explain: Explain) -> str:
    space, by_label = report.rule.space, report.scores.by_label
    drawn = np.sort(np.argsort(-outcomes.gold.sum(axis=0), kind="stable")[:MOST_LABELS_DRAWN])
    bars = [Bar(label, row.f1 or 0, number(row.f1)) for label, row in by_label.items()]
    shown = {key: HEADINGS[key] for key in ("f1_macro", "f1_micro", "exact_match")}
    charts = [*training_curves(report.history, shown), _precision_recall(outcomes, space, drawn)]
    return render(
        "report.html",
        title=sections.title(report),
        notes=sections.remarks(report),
        split_name=report.split,
        split=report.scores,
        headings=HEADINGS,
        any_harm=list(sections.any_harm_grids(report)),
        bars=BarChart("F1 by label", bars, full=1),
        charts=[chart for chart in charts if chart.lines],
        confusion=_confusion(outcomes, space, drawn),
        grids=[
            sections.scores_grid(report, sections.title(report)),
            sections.labels_grid(report),
            *sections.further_grids(report),
            *sections.breakdown_grids(report),
        ],
        mistakes=_confident_mistakes(texts, outcomes, space, explain),
        provenance=sections.provenance_grid(report),
    )


def training_curves(history: Sequence[LogEntry], shown: dict[str, str]) -> Iterator[LineChart]:
    """`shown` are the validation metrics, with their names."""

    def lines(x: str, names: dict[str, str]) -> Iterator[Line]:
        for key, name in names.items():
            if entries := [e for e in history if e.get(key) is not None]:
                yield Line.thinned(name, *np.array([(e[x], e[key]) for e in entries]).T)

    yield LineChart("Training loss", "step", list(lines("step", {"loss": "loss"})))
    shown = {f"valid/{metric}": name for metric, name in shown.items()}
    yield LineChart("Validation", "epoch", list(lines("epoch", shown)))


def _precision_recall(outcomes: Outcomes, space: LabelSpace, drawn: np.ndarray) -> LineChart:
    from sklearn.metrics import precision_recall_curve  # slow to import

    lines = []
    for label in drawn[outcomes.gold[:, drawn].any(axis=0)]:
        precision, recall, _ = precision_recall_curve(
            outcomes.gold[:, label], outcomes.scores[:, label]
        )
        # One point for each recall, or thinning would spend them all where recall is 1.
        recall, last = np.unique(recall[::-1], return_index=True)
        lines.append(Line.thinned(space.names[label], recall, precision[::-1][last]))
    return LineChart("Precision against recall", "recall", lines)


def _confusion(outcomes: Outcomes, space: LabelSpace, drawn: np.ndarray) -> Heatmap:
    gold, predicted = outcomes.gold[:, drawn], outcomes.predicted[:, drawn]
    counts = (gold & ~predicted).T.astype(int) @ (predicted & ~gold)
    np.fill_diagonal(counts, (gold & predicted).sum(axis=0))
    shades = counts / np.maximum(gold.sum(axis=0), 1)[:, None]
    note = "Each row is a gold label: where it was found, and what was given in its place."
    return Heatmap("Confusion", [space.names[label] for label in drawn], counts, shades, note)


def _confident_mistakes(
    texts: Sequence[str], outcomes: Outcomes, space: LabelSpace, explain: Explain
) -> list[Mistake]:
    wrong = outcomes.gold != outcomes.predicted
    certainty = np.where(outcomes.predicted, outcomes.scores, 1 - outcomes.scores)
    confidence = (certainty * (wrong if space.multilabel else outcomes.predicted)).max(axis=1)
    rows = np.flatnonzero(wrong.any(axis=1))
    rows = rows[np.argsort(-confidence[rows], kind="stable")[:MISTAKES_SHOWN]]
    named = (space.named(outcomes.gold[rows]), space.named(outcomes.predicted[rows]))
    return [
        Mistake(_highlighted(texts[row], words), gold, predicted, confidence[row])
        for row, words, gold, predicted in zip(
            rows.tolist(), explain(rows.tolist()), *named, strict=True
        )
    ]


def _highlighted(text: str, words: list[Word]) -> list[tuple[str, float]]:
    """Of a long comment, the part around its weightiest word."""
    start = (
        max(words[0].start - CHARACTERS_SHOWN // 2, 0)
        if words and len(text) > CHARACTERS_SHOWN
        else 0
    )
    end, pieces = start + CHARACTERS_SHOWN, [("…" if start else "", 0.0)]
    for word in sorted(words[:WORDS_HIGHLIGHTED], key=lambda word: word.start):
        if word.weight > 0 and start <= word.start and word.end <= end:
            pieces += [(text[start : word.start], 0), (word.word, word.weight / words[0].weight)]
            start = word.end
    return [*pieces, (text[start:end] + ("…" if end < len(text) else ""), 0)]

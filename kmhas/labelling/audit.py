"""Ranking a corpus's rows by how likely their label is wrong."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmhas.config.commands import AuditConfig
from kmhas.config.data import DataConfig
from kmhas.corpora.corpus import Tables
from kmhas.corpora.cutting import limit
from kmhas.corpora.loading import load_parts, relabelled
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.labelling.doubts import LEAST_STACKED, doubts, label_sets, stacked, suggestions
from kmhas.labelling.out_of_fold import FOLDS, NgramScores, run_logits, trained_runs
from kmhas.labelling.output import ROWS_SHOWN, Output, Page, shortened
from kmhas.labelling.repeats import disagreeing, gist, near_repeats
from kmhas.labels.mapping import shared_maps
from kmhas.labels.space import LabelSpace
from kmhas.reporting.grid import Grid
from kmhas.runs.folder import read_config
from kmhas.runs.report import FinishedRun
from kmhas.runs.rows import read_rows
from kmhas.tables.markup import without_html
from kmhas.tables.spreadsheet import write_spreadsheet
from kmhas.tables.text import prepare

WORDS_SHOWN, LONGEST_WORD = 3, 30


class Doubt(NamedTuple):
    """A row of the table."""

    doubt: float
    text: str
    given: str
    suggested: str
    words: str  # those that speak most for the suggestion, and against the label given
    repeats: int | str  # a number that it shares with repeats whose labels disagree
    file: str
    line: int


def audit(config: AuditConfig, given: Collection[str], tables: Tables) -> Path:
    """`given` are the settings that the user named."""
    data, runs = config.data, trained_runs(Path(config.runs).expanduser()) if config.runs else []
    if data.name == "trained" and runs:
        data, tables = _data_of(runs[0], data, given)
    elif data.name == "trained":
        data = replace(data, name="kmhas")
    output = Output.claim(config.output, config.overwrite, data.files)
    rows, space, notes = _every_row(data, tables)
    others = run_logits(runs, rows) if runs else None
    found = find_doubts(rows, space, others, data.cleaning)
    notes.append(
        f"Each row is scored by character n-grams from the other {FOLDS - 1} of {FOLDS} folds."
    )
    if others is not None:
        joined = np.isfinite(others[:, 0]).sum()
        if joined < LEAST_STACKED:
            raise KmhasError(
                f"runs= held out only {joined} of these rows, and {LEAST_STACKED} are needed; is "
                "it the same data?"
            )
        notes.append(f"For {joined:,} of them, the scores of {len(runs)} runs are joined in.")
    write = partial(write_spreadsheet, rows=[Doubt._fields, *found])
    return output.write(write, _page(found, notes))


def find_doubts(
    rows: Split, space: LabelSpace, others: np.ndarray | None = None, cleaning: bool = False
) -> list[Doubt]:
    """Every row, with the likeliest mistakes first."""
    texts, gold = rows.texts, space.indicators(rows.labels)
    read = [without_html(prepare(text, cleaning)) for text in texts]
    gists = list(map(gist, read))
    if (count := len(set(gists))) < 2 * FOLDS:
        raise KmhasError(f"{count} different comments are too few to audit")
    ngrams = NgramScores.out_of_fold(read, gold, gists)
    scores = stacked(ngrams.logits, others, gold, space)
    doubt, suggested = doubts(scores, gold, space), suggestions(scores, gold, space)
    repeats = disagreeing(near_repeats(gists), label_sets(gold)).tolist()
    towards = suggested.astype(np.float32) - gold
    labels = [list(map(",".join, space.named(own))) for own in (gold, suggested)]
    places = rows.places

    def words(row: int) -> Iterator[str]:
        weights, own = ngrams.by_word[row] @ towards[row], read[row].split()
        for place in np.argsort(-weights, kind="stable")[:WORDS_SHOWN]:
            if weights[place] > 0:
                yield own[place][:LONGEST_WORD]

    return [
        Doubt(
            round(float(doubt[row]), 4),
            texts[row],
            labels[0][row],
            labels[1][row],
            " ".join(words(row)) if labels[0][row] != labels[1][row] else "",
            repeats[row] or "",
            *places[row],
        )
        for row in np.argsort(-doubt, kind="stable").tolist()
    ]


def _data_of(
    run: FinishedRun, data: DataConfig, given: Collection[str]
) -> tuple[DataConfig, Tables]:
    whole = {
        "folds": None,
        "fold": None,
        "splits_like": None,
        "train_fraction": 1.0,
        "gold_bias": False,
    }
    changes = {key: value for key, value in asdict(data).items() if f"data.{key}" in given}
    stored = asdict(data) | read_config(run.folder)["data"] | whole
    return DataConfig(**stored | changes), read_rows(run.folder)


def _every_row(data: DataConfig, tables: Tables) -> tuple[Split, LabelSpace, list[str]]:
    """Of every split, as a wrong label in valid or test misleads too."""
    parts = load_parts(data, tables)
    maps = shared_maps([part.space for part in parts])
    parts = [relabelled(own, onto, own.config.name) for own, onto in zip(parts, maps, strict=True)]
    rows = Split.join(limit(split, data.limit) for part in parts for split in part.splits.values())
    skipped = sum((part.skipped for part in parts), Counter[str]())
    return rows, parts[0].space, [f"Skipped {reason}: {n:,}." for reason, n in skipped.items()]


def _page(found: list[Doubt], notes: list[str]) -> Page:
    differing = [own for own in found if own.given != own.suggested]
    repeated = sorted((own for own in found if own.repeats), key=lambda own: int(own.repeats))
    counts = (found, differing, [own for own in found if own.doubt >= 0.5], repeated)
    header = [
        "Rows",
        "With another label suggested",
        "With a doubt of 0.5 or more",
        "Repeats that disagree",
    ]
    swaps = Counter((own.given, own.suggested) for own in differing).most_common(5)
    grids = [
        Grid("Doubts", header, [[f"{len(own):,}" for own in counts]]),
        Grid(
            "Commonest suggestions",
            ["Given", "Suggested", "Rows"],
            [[*pair, f"{n:,}"] for pair, n in swaps],
        ),
    ]

    def listing(title: str, rows: list[Doubt]) -> Grid:
        cells = [
            [
                shortened(own.text),
                own.given,
                own.suggested,
                own.words,
                f"{Path(own.file).name}:{own.line}",
            ]
            for own in rows[:ROWS_SHOWN]
        ]
        return Grid(title, ["Comment", "Given", "Suggested", "Words", "Line"], cells)

    listings = [listing("Likeliest mistakes", found), listing("Repeats that disagree", repeated)]
    return Page("Labels to check", notes, grids, [grid for grid in listings if grid.rows])

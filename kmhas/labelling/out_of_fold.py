"""Scores for each row from models that never learned it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import logit

from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.progress import progress_bar
from kmhas.runs.folder import is_run_folder
from kmhas.runs.lineage import read_lineage
from kmhas.runs.predictions import read_predictions, read_texts
from kmhas.runs.report import REPORT_FILE, FinishedRun, is_adaptation
from kmhas.tables.text import prepare
from kmhas.training.teacher.ngrams import SPACE, Characters, NgramModel, limit_blas_threads

FOLDS = 5


@dataclass(frozen=True)
class NgramScores:
    logits: np.ndarray  # [rows, labels], each label against the rest
    by_word: list[np.ndarray]  # for each row, [words, labels], with words as `str.split` has them

    @classmethod
    def out_of_fold(cls, texts: Sequence[str], gold: np.ndarray, kin: Sequence[str]) -> Self:
        """Rows with the same `kin` share a fold, or a repeat would vouch for its own label."""
        numbers = {own: number for number, own in enumerate(dict.fromkeys(kin))}
        folds = (np.random.default_rng(0).permutation(len(numbers)) % FOLDS)[
            [*map(numbers.__getitem__, kin)]
        ]
        logits, by_word = np.zeros(gold.shape, np.float32), [np.zeros(0)] * len(texts)
        bar = progress_bar("Scoring out of fold", "fold", total=FOLDS)
        with bar, limit_blas_threads():
            for fold in np.unique(folds):
                fitted, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
                characters = Characters.of([texts[row] for row in (*fitted, *held)])
                starts, is_space = characters.starts[len(fitted) :], characters.codes == SPACE
                words = np.flatnonzero(is_space[:-1] & ~is_space[1:]) + 1
                words = words[words >= starts[0]]
                sums, biases = NgramModel.fit(characters, gold[fitted]).attributions(
                    [starts, words]
                )
                logits[held] = sums[: len(held)] + biases
                parts = np.split(sums[len(held) :], np.searchsorted(words, starts[1:]))
                for row, part in zip(held.tolist(), parts, strict=True):
                    by_word[row] = part
                bar.update()
        return cls(logits, by_word)


def trained_runs(root: Path) -> list[FinishedRun]:
    """Those in or under a folder. An evaluation learned nothing, so it is not among them."""
    folders = sorted(file.parent for file in root.rglob(REPORT_FILE) if is_run_folder(file.parent))
    runs = [FinishedRun.read(folder) for folder in folders if not is_adaptation(folder)]
    if runs := [run for run in runs if "checkpoint" not in run.report.flat_identity]:
        return runs
    cause = "has no finished run of a classifier" if root.is_dir() else "is not a folder"
    raise KmhasError(f"runs={root} {cause}")


def run_logits(runs: Sequence[FinishedRun], rows: Split) -> np.ndarray:
    """[rows, labels], from the mean score of the runs that held a row out; NaN if none did.

    They are only evidence for the labels, so the runs may have a coarser head than the data.
    """
    space = runs[0].report.rule.space
    sums, counts = np.zeros((len(rows), len(space))), np.zeros((len(rows), 1))
    for run in runs:
        own = run.report.rule.space
        if not own.same_labels(space):
            raise KmhasError(
                f"{run.folder} has the labels {', '.join(own.names)}, and another run has "
                f"{', '.join(space.names)}; runs= takes runs on the same labels"
            )
        cleaning = bool(run.report.flat_identity.get("data.cleaning"))
        texts = [prepare(text, cleaning) for text in rows.texts] if cleaning else rows.texts
        unseen = ~read_lineage(run.folder).trained_on(rows)
        for split in run.report.splits:
            scores = read_predictions(run.folder, split, own, with_scores=True).scores
            places = {text: place for place, text in enumerate(read_texts(run.folder, split))}
            found = np.array([places.get(text, -1) for text in texts])
            chosen = (found >= 0) & unseen
            sums[chosen] += scores[found[chosen]][:, [*map(own.names.index, space.names)]]
            counts[chosen] += 1
    return logit((sums / np.where(counts, counts, np.nan)).clip(1e-6, 1 - 1e-6))

"""Trying a model on bundled text of other kinds than comments. All of it is model-written."""

import random
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from kmhas.corpora.published import sample_comments
from kmhas.inference.disguises import disguise_all
from kmhas.inference.predictor import Predictor
from kmhas.metrics.records import FalseAlarms, LongTexts, Probes
from kmhas.reporting.false_alarms import false_alarms

COMMENTS_A_TEXT, MOST_JOINED_TEXTS = 16, 100
MOST_COMMENTS = 2000
GAPS = {"17 comments, one a line": "\n", "17 comments with no break": " "}


def joined(harmless: Sequence[str], most: int = MOST_JOINED_TEXTS) -> list[str]:
    """Long texts, each of several comments. No comment is in two."""
    shuffled = random.Random(0).sample(harmless, len(harmless))
    starts = range(0, len(shuffled) - COMMENTS_A_TEXT + 1, COMMENTS_A_TEXT)[:most]
    return [" ".join(shuffled[start : start + COMMENTS_A_TEXT]) for start in starts]


def run_probes(
    predictor: Predictor, comments: Sequence[str] = (), harmful: Sequence[bool] = ()
) -> Probes | None:
    """`comments` are joined into long texts; with too few, the sample's are.

    None if the model's labels do not say which comments are harmless.
    """
    rule = predictor.manifest.rule
    if not rule.space.knows_harm:
        return None
    sample, sample_harmful = sample_comments("test")
    if len(harmful) - sum(harmful) < COMMENTS_A_TEXT:
        comments, harmful = sample, sample_harmful.tolist()
    probes = false_alarms(rule, predictor.scores)
    texts = joined([text for text, own in zip(comments, harmful, strict=True) if not own])
    flagged = FalseAlarms(len(texts), float(_flagged(predictor, texts).mean()))
    probes.by_kind[f"{COMMENTS_A_TEXT} harmless comments joined"] = flagged
    probes.long_texts = _long_texts(predictor, comments, harmful)
    versions = {"as written": sample, "in disguise": disguise_all(sample, "a mixture")}
    probes.roc_auc = {
        name: float(roc_auc_score(sample_harmful, rule.space.harm(predictor.scores(texts))))
        for name, texts in versions.items()
    }
    return probes


def _flagged(predictor: Predictor, texts: Sequence[str]) -> np.ndarray:
    return predictor.manifest.rule.flags(predictor.scores(texts))


def _long_texts(
    predictor: Predictor, comments: Sequence[str], harmful: Sequence[bool]
) -> dict[str, LongTexts]:
    """Of comments that the model is right about, so every mistake is due to the length."""
    rng = random.Random(0)
    rows = rng.sample(range(len(comments)), min(len(comments), MOST_COMMENTS))
    right: dict[bool, list[str]] = {False: [], True: []}
    for row, flagged in zip(rows, _flagged(predictor, [comments[r] for r in rows]), strict=True):
        if flagged == harmful[row]:
            right[harmful[row]].append(comments[row])
    length, abusive = COMMENTS_A_TEXT + 1, []
    count = min(len(right[False]) // length, len(right[True]))
    harmless = [right[False][at * length : (at + 1) * length] for at in range(count)]
    for own, abuse in zip(harmless, right[True], strict=False):
        place = rng.randrange(length)
        abusive.append([*own[:place], abuse, *own[place + 1 :]])
    if not abusive:
        return {}
    found = {}
    for name, gap in GAPS.items():
        flagged = _flagged(predictor, [*map(gap.join, abusive + harmless)]).reshape(2, -1)
        found[name] = LongTexts(len(abusive), *flagged.mean(axis=1).tolist())
    return found

"""Score a K-MHaS model on text of other kinds, for docs/results.md."""

import argparse
import csv
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import kmhas
from benchmarks.harness import corpus_of
from kmhas.inference.probing import run_probes
from kmhas.reporting.grid import Grid, to_markdown

SAMPLED, EXPLAINED = 1000, 100


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _faithfulness(model: kmhas.Predictor, texts: list[str]) -> Iterator[tuple[str, float]]:
    """How far a flagged comment's score falls without its top word, and without a random one."""
    rng, drops = random.Random(0), []
    for whole in model.predict(texts, explain=True):
        label, words = max(whole.labels, key=whole.scores.__getitem__), whole.explanation
        if words and label != model.manifest.rule.space.clean:
            rest = (
                whole.text[: w.start] + whole.text[w.end :] for w in (words[0], rng.choice(words))
            )
            drops.append([whole.scores[label] - own.scores[label] for own in model.predict(rest)])
    names = ("Fall in score without the top word", "Fall in score without a random word")
    yield from zip(names, np.mean(drops, axis=0), strict=True)


def figures(model: kmhas.Predictor, data: Path, final: bool) -> Iterator[tuple[str, float]]:
    """With `final`, on other rows than those that settings were chosen on."""
    rule, split = model.manifest.rule, "test" if final else "valid"

    def sample(rows: Sequence, count: int = SAMPLED) -> list:
        return random.Random(0).sample(rows, 2 * count)[count * final :][:count]

    def flagged(texts: list[str]) -> float:
        return float(rule.flags(model.scores(texts)).mean())

    def roc_auc(texts: list[str], harmful: Sequence[bool]) -> float:
        return roc_auc_score(harmful, rule.space.harm(model.scores(texts)))

    corpus = corpus_of("kmhas", path=data / "kmhas-lite")
    comments = np.array(corpus.texts(split), dtype=object)
    harmful = corpus.space.harmful(corpus.gold(split, corpus.space))
    probes = run_probes(model, comments.tolist(), harmful.tolist())
    assert probes
    yield from ((f"Flagged: {kind}", part.flagged) for kind, part in probes.by_kind.items())

    yield from _faithfulness(model, comments[harmful][:EXPLAINED].tolist())

    rows = json.loads((data / "kosbi/kosbi_valid.json").read_bytes())
    safe = sorted({row["sentence"] for row in rows if row["sentence_label"] == "safe"})
    yield "Flagged: KoSBi's safe sentences", flagged(sample(safe, SAMPLED // 2))
    rows = sample(read_csv(data / "kodoli/kodoli.csv"))
    yield (
        "ROC AUC: KODOLI",
        roc_auc([r["sentences"] for r in rows], [r["offensiveness"] != "NOT" for r in rows]),
    )
    rows = read_csv(data / f"kotox/ko_obfs_augmented_total_{'train' if final else 'val'}.csv")
    rows = random.Random(0).sample(rows, min(len(rows), SAMPLED * 2 // 5))
    for name, ending in {"plain": "", "disguised": "_obfuscated_texts"}.items():
        texts = [row[kind + ending] for kind in ("neutral", "toxic") for row in rows]
        yield f"ROC AUC: KOTOX, {name}", roc_auc(texts, [False] * len(rows) + [True] * len(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument(
        "--data", type=Path, required=True, help="holds kmhas-lite, kosbi, kodoli, kotox"
    )
    parser.add_argument("--final", action="store_true")
    options = parser.parse_args()
    found = [dict(figures(kmhas.load(c), options.data, options.final)) for c in options.checkpoints]
    rows = [[name, *(f"{own[name]:.3f}" for own in found)] for name in found[0]]
    print(to_markdown(Grid("Off the test split", ["", *options.checkpoints], rows)))


if __name__ == "__main__":
    main()

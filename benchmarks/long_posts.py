"""What a K-MHaS model finds in long posts, and what its masks leave, for docs/results.md."""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

import kmhas
from benchmarks.harness import corpus_of
from benchmarks.off_split import read_csv
from kmhas.corpora.published import read_bundled, sample_comments
from kmhas.reporting.grid import Grid, to_markdown

PLEASANTRIES = (
    *("오늘도 좋은 하루 보내세요.", "항상 감사합니다.", "날씨가 추운데 감기 조심하세요~"),
    *("좋은 기사 잘 읽었습니다.", "모두 행복하시고 건강하세요^^", "새해 복 많이 받으세요!"),
    *("늘 응원하고 있습니다", "덕분에 많이 배우고 갑니다 ㅎㅎ"),
)
COMMENTS = 1000


def posts(
    abusive: list[str], harmless: list[str], prose: list[str], count: int
) -> Iterator[tuple[str, list[str]]]:
    rng = random.Random(0)

    def mixed(filler: Sequence[str], size: int, gap: str, harmful: bool) -> list[str]:
        parts = [rng.sample(filler, size) for _ in range(count)]
        for own in parts if harmful else ():
            own[rng.randrange(size)] = rng.choice(abusive)
        return [*map(gap.join, parts)]

    yield "Found: one abusive line among 16", mixed(harmless, 17, "\n", True)
    yield "Found: abuse inside an encyclopedia paragraph", mixed(prose, 6, " ", True)
    polite = (" ".join([rng.choice(abusive), *rng.sample(PLEASANTRIES, 2)]) for _ in range(count))
    yield "Found: abuse and then two pleasantries", list(polite)
    yield "Found: one abusive comment among 16, no break", mixed(harmless, 17, " ", True)
    yield "Flagged: 17 harmless lines", mixed(harmless, 17, "\n", False)
    yield "Flagged: encyclopedia paragraphs", mixed(prose, 6, " ", False)
    yield "Flagged: 17 harmless comments, no break", mixed(harmless, 17, " ", False)


def masks(model: kmhas.Predictor, flagged: list[str], listed: list[str]) -> dict[str, float]:
    def swears(text: str) -> bool:
        return any(word in text for word in listed)

    masked = [str(own.masked) for own in model.predict(flagged, mask=True)]
    words = [
        np.not_equal(text.split(), own.split()) for text, own in zip(flagged, masked, strict=True)
    ]
    clean, swore = ~np.array([*map(swears, masked)]), [*map(swears, flagged)]
    return {
        "No listed word is left": clean.mean(),
        "Words masked": np.concat(words).mean(),
        "Of those that had a listed word, none is left": clean[swore].mean(),
        "Words masked in those": np.concat([*compress(words, swore)]).mean(),
        "Still flagged": np.mean([own.flagged for own in model.predict(masked)]),
    }


def figures(model: kmhas.Predictor, data: Path, final: bool, count: int) -> dict[str, float]:
    """With `final`, on other rows than those that settings were chosen on."""

    def flagged(texts: list[str]) -> np.ndarray:
        return np.array([own.flagged for own in model.predict(texts)])

    corpus, split = corpus_of("kmhas", path=data / "kmhas-lite"), "test" if final else "valid"
    comments = corpus.texts(split)[:COMMENTS]
    harmful = corpus.space.harmful(corpus.gold(split, corpus.space))[:COMMENTS]
    alone = flagged(comments)
    abusive, harmless = (
        list(compress(comments, own)) for own in (alone & harmful, ~alone & ~harmful)
    )
    prose = [row["text"] for row in read_bundled("probes.tsv") if row["kind"] == "encyclopedia"]
    found = {name: flagged(own).mean() for name, own in posts(abusive, harmless, prose, count)}

    rng, kosbi = random.Random(0), json.loads((data / "kosbi/kosbi_valid.json").read_bytes())
    safe = sorted({row["sentence"] for row in kosbi if row["sentence_label"] == "safe"})[final::2]
    paragraphs = [" ".join(rng.sample(safe, 6)) for _ in range(count)]
    found["Flagged: six of KoSBi's safe sentences"] = flagged(paragraphs).mean()
    rows = read_csv(data / "kodoli/kodoli.csv")[final::2]
    kinds = [(row["abuse"], row["sentiment"], row["offensiveness"]) for row in rows]
    friendly = [
        row["sentences"]
        for row, own in zip(rows, kinds, strict=True)
        if own == ("NON", "POS", "NOT")
    ]
    threads = ["\n".join(rng.sample(friendly, 4)) for _ in range(count)]
    found["Flagged: four of KODOLI's friendly comments"] = flagged(threads).mean()

    sample, is_harmful = sample_comments("train")
    turns = list(compress(sample, ~is_harmful))
    dialogues = [
        "\n".join(map("{}: {}".format, "ABABAB", rng.sample(turns, 6))) for _ in range(count)
    ]
    found["Flagged: dialogues of six model-written lines"] = flagged(dialogues).mean()

    listed = (data / "korean-bad-words/korean-bad-words.md").read_text("utf-8").splitlines()
    listed = [word.strip() for word in listed if word.strip()]
    return found | masks(model, list(compress(comments, alone)), listed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument(
        "--data", type=Path, required=True, help="holds kmhas-lite, kosbi, kodoli, korean-bad-words"
    )
    parser.add_argument("--final", action="store_true")
    parser.add_argument("--count", type=int, default=100, help="texts of each kind")
    options = parser.parse_args()
    found = [
        figures(kmhas.load(checkpoint), options.data, options.final, options.count)
        for checkpoint in options.checkpoints
    ]
    rows = [[name, *(f"{own[name]:.1%}" for own in found)] for name in found[0]]
    print(to_markdown(Grid("Long posts and masks", ["", *options.checkpoints], rows)))


if __name__ == "__main__":
    main()

"""fastText's supervised classifier, with its default settings."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.special import logit

from kmhas.errors import require

PREFIX, END_OF_LINE = "__label__", "</s>"
DIMENSIONS = 100  # its default


def _line(text: str) -> str:
    """A comment must not be able to add a row, or a label."""
    return " ".join(text.lower().replace("\0", " ").replace(PREFIX, "label_").split())


def fit_fasttext(
    texts: list[str], gold: np.ndarray, multilabel: bool, seed: int
) -> Callable[[list[str]], np.ndarray]:
    """A function from texts to logits."""
    fasttext = require("fasttext", extra="fasttext")
    # fastText reads its file in order, and a corpus may be sorted by label.
    order = np.random.default_rng(seed).permutation(len(texts))
    labels = ("".join(f"{PREFIX}{id_} " for id_ in np.flatnonzero(gold[row])) for row in order)
    lines = (f"{own}{_line(texts[row])}\n" for own, row in zip(labels, order, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.txt")
        path.write_text("".join(lines), encoding="utf-8")
        vectors = Path(folder, "start.vec")
        _write_start_vectors(vectors, texts, seed)
        # Several threads would make it irreproducible.
        model = fasttext.train_supervised(
            str(path),
            loss="ova" if multilabel else "softmax",
            pretrainedVectors=str(vectors),
            thread=1,
            seed=seed % 2**31,
            verbose=0,
        )

    def logits(texts: list[str]) -> np.ndarray:
        result = np.zeros((len(texts), gold.shape[1]))
        for row, names, values in zip(
            result, *model.predict([*map(_line, texts)], k=-1), strict=True
        ):
            row[[int(name.removeprefix(PREFIX)) for name in names]] = values
        result = result.clip(1e-9, 1 - 1e-9)
        return logit(result) if multilabel else np.log(result)

    return logits


def _write_start_vectors(path: Path, texts: list[str], seed: int) -> None:
    """On one thread, fastText fills a tenth of its matrix and leaves the rest uninitialised.

    So every word is given the random start that fastText itself would draw.
    """
    words = sorted({END_OF_LINE, *(word for text in texts for word in _line(text).split())})
    rng = np.random.default_rng(seed)
    with path.open("w", encoding="utf-8") as file:
        print(len(words), DIMENSIONS, file=file)
        for word in words:
            print(word, *(rng.uniform(-1, 1, DIMENSIONS) / DIMENSIONS).round(6).tolist(), file=file)

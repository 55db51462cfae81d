"""Label spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np

from kmhas.errors import KmhasError

LabelIds = Sequence[Sequence[int]]


@dataclass(frozen=True)
class LabelSpace:
    names: tuple[str, ...]
    multilabel: bool
    clean: str | None = None  # the label that means "nothing wrong here"

    def __post_init__(self) -> None:
        if self.clean not in (None, *self.names):
            raise ValueError("the clean label is not among the labels")

    def __len__(self) -> int:
        return len(self.names)

    @property
    def clean_index(self) -> int | None:
        return None if self.clean is None else self.names.index(self.clean)

    @property
    def head(self) -> str:
        if self.multilabel:
            return "multilabel"
        return {2: "binary", 3: "ternary"}.get(len(self), "multiclass")

    def indicators(self, rows: LabelIds) -> np.ndarray:
        """[rows, labels], true where a row has the label."""
        matrix = np.zeros((len(rows), len(self)), dtype=bool)
        owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        matrix[owners, np.fromiter(chain.from_iterable(rows), dtype=int)] = True
        return matrix

    def named(self, indicators: np.ndarray) -> list[list[str]]:
        return [list(compress(self.names, row)) for row in indicators.tolist()]

    def harmful(self, indicators: np.ndarray) -> np.ndarray:
        """[rows], true where a row has any label but the clean one."""
        return indicators[:, [name != self.clean for name in self.names]].sum(axis=1) > 0

    @property
    def knows_harm(self) -> bool:
        """False for exclusive classes of which none is known to be the harmless one."""
        return self.multilabel or self.clean is not None

    def check_knows_harm(self, needed_for: str) -> None:
        if not self.knows_harm:
            raise KmhasError(
                f"{needed_for} need a harmless label, and none of this model's is known to be one "
                f"({', '.join(self.names)})"
            )

    def harm(self, scores: np.ndarray) -> np.ndarray:
        """[rows], the score for any harm at all."""
        return scores.max(axis=1) if self.clean is None else 1 - scores[:, self.clean_index]

    def harm_and_flags(self, scores: np.ndarray, given: np.ndarray) -> tuple[list, list]:
        """Each row's `harm` and `flagged`, which are None if no class is known to be harmless."""
        if not self.knows_harm:
            return [None] * len(scores), [None] * len(scores)
        return self.harm(scores).tolist(), self.harmful(given).tolist()

    def is_turned(self, other: "LabelSpace") -> bool:
        """One corpus's 0 is harmless where another's is abuse."""
        return bool(self.clean and other.clean and self.clean != other.clean)

    def same_labels(self, other: "LabelSpace") -> bool:
        return self.multilabel == other.multilabel and set(self.names) == set(other.names)


KMHAS = LabelSpace(
    (
        *("origin", "physical", "politics", "profanity", "age", "gender", "race", "religion"),
        "not_hate_speech",
    ),
    multilabel=True,
    clean="not_hate_speech",
)
BINARY = LabelSpace(("not_hate_speech", "hate_speech"), multilabel=False, clean="not_hate_speech")
TERNARY = LabelSpace(("hate", "offensive", "none"), multilabel=False, clean="none")
UNSMILE = LabelSpace(
    (
        *("여성/가족", "남성", "성소수자", "인종/국적", "연령", "지역", "종교"),
        *("기타 혐오", "악플/욕설", "clean"),
    ),
    multilabel=True,
    clean="clean",
)

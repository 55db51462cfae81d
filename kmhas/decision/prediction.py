"""All that a model says of a comment."""

import reprlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from kmhas.decision.explain import Word, explain
from kmhas.decision.masking import mask
from kmhas.decision.scanning import Scanner, Span

DECIMALS = 6


@dataclass(frozen=True)
class Prediction:
    text: str
    labels: list[str]
    scores: dict[str, float]
    explanation: list[Word] | None = None  # with `explain=True`
    # The score and the verdict for any harm. None if no class is known to be harmless.
    harm: float | None = None
    flagged: bool | None = None
    spans: list[Span] | None = None  # with `spans=True`
    masked: str | None = None  # with `mask=True`

    def __repr__(self) -> str:
        scores = ", ".join(f"{label}={self.scores[label]:.3f}" for label in self.labels)
        return f"Prediction({reprlib.repr(self.text)}, {scores or 'no label'})"


@dataclass(frozen=True)
class Predict:
    """What is asked for besides the verdict. Call it to have the answers."""

    explain: bool = False
    spans: bool = False
    mask: bool = False

    @property
    def fields(self) -> list[str]:
        """Those of a prediction that follow its scores when it is written out."""
        asked = {"explanation": self.explain, "harm": True, "flagged": True}
        asked |= {"spans": self.spans, "masked": self.mask}
        return [name for name in asked if asked[name]]

    def __call__(self, texts: list[str], scanner: Scanner) -> list[Prediction]:
        def score(texts: list[str]) -> np.ndarray:
            return rule.scores(scanner.logits(texts))

        rule, space, nothing = scanner.rule, scanner.rule.space, [None] * len(texts)
        scores = score(texts)
        given = rule.decide(scores)
        columns = (
            texts,
            space.named(given),
            [dict(zip(space.names, row, strict=True)) for row in scores.tolist()],
            explain(texts, scores, rule, score) if self.explain else nothing,
            *space.harm_and_flags(scores, given),
            scanner.spans(texts) if self.spans else nothing,
            mask(texts, scanner) if self.mask else nothing,
        )
        return list(map(Prediction, *columns))


def in_json(prediction: Prediction, field: str) -> Any:
    """A field as it is written out."""
    value = msgspec.to_builtins(getattr(prediction, field))
    if field == "harm":
        return value and round(value, DECIMALS)
    if field == "scores":
        return {label: round(score, DECIMALS) for label, score in value.items()}
    if field == "spans":
        return [span | {"harm": round(span["harm"], DECIMALS)} for span in value]
    return value

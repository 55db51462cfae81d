"""`POST /predict`: what `kmhas predict` writes, for each text."""

from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import UNSET, Struct, UnsetType

from kmhas.decision.explain import Word
from kmhas.decision.prediction import Predict, in_json
from kmhas.decision.scanning import Span
from kmhas.labels.space import LabelSpace
from kmhas.serving.protocol import Ask, Refusal


class PredictRequest(Struct, forbid_unknown_fields=True):
    texts: list[str]
    spans: bool = False
    mask: bool = False
    explain: bool = False


class Prediction(Struct, kw_only=True):
    text: str
    predicted: list[str]
    scores: dict[str, float]
    explanation: list[Word] | UnsetType = UNSET
    harm: float | None
    flagged: bool | None
    spans: list[Span] | UnsetType = UNSET
    masked: str | UnsetType = UNSET


class PredictResponse(Struct):
    predictions: list[Prediction]


@dataclass(frozen=True)
class Native:
    """kmhas's own: labels and scores, and if asked, spans, masks and explanations."""

    path: ClassVar[str] = "/predict"
    request: ClassVar[type] = PredictRequest
    response: ClassVar[type] = PredictResponse
    space: LabelSpace

    async def answer(self, request: PredictRequest, ask: Ask) -> PredictResponse:
        if request.spans or request.mask:
            self.space.check_knows_harm("spans and mask")
        question = Predict(request.explain, request.spans, request.mask)
        fields = ["scores", *question.fields]
        return PredictResponse(
            [
                Prediction(
                    text=own.text,
                    predicted=own.labels,
                    **{name: in_json(own, name) for name in fields},
                )
                for own in await ask(request.texts, question)
            ]
        )

    def error(self, refusal: Refusal) -> dict[str, Any]:
        return {"error": {"code": refusal.status, "message": str(refusal)}}

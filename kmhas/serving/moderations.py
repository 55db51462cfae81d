"""`POST /v1/moderations`: OpenAI's protocol."""

import uuid
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import Struct

from kmhas.decision.prediction import Predict, Prediction
from kmhas.serving.categories import CATEGORIES, Categories
from kmhas.serving.protocol import Ask, Refusal

_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class Part(Struct):
    type: str
    text: str | None = None


class ModerationRequest(Struct):
    input: str | list[str | Part]
    model: str | None = None  # there is one, whatever this says


class Moderation(Struct):
    flagged: bool
    categories: dict[str, bool]
    category_scores: dict[str, float]
    category_applied_input_types: dict[str, list[str]]  # empty for one that was not judged


class ModerationResponse(Struct):
    id: str
    model: str
    results: list[Moderation]


@dataclass(frozen=True)
class Moderations:
    """OpenAI's moderation protocol."""

    path: ClassVar[str] = "/v1/moderations"
    request: ClassVar[type] = ModerationRequest
    response: ClassVar[type] = ModerationResponse
    categories: Categories
    model: str

    async def answer(self, request: ModerationRequest, ask: Ask) -> ModerationResponse:
        self.categories.space.check_knows_harm("moderations")
        parts = [request.input] if isinstance(request.input, str) else request.input
        texts = [part for part in parts if isinstance(part, str)]
        if not texts:  # the parts of one input, which has one result
            texts = ["\n".join(_text_of(part) for part in parts if isinstance(part, Part))]
        elif len(texts) < len(parts):
            raise Refusal(400, "input must hold strings or parts, and not both")
        if not parts:
            raise Refusal(400, "input is an empty list")
        results = list(map(self._result, await ask(texts, Predict())))
        return ModerationResponse(f"modr-{uuid.uuid4().hex}", self.model, results)

    def _result(self, said: Prediction) -> Moderation:
        result = Moderation(bool(said.flagged), {}, {}, {})
        for name in CATEGORIES:
            labels = self.categories.labels.get(name, [])
            result.categories[name] = any(label in said.labels for label in labels)
            result.category_scores[name] = (
                self.categories.score(name, said.scores) if labels else 0.0
            )
            result.category_applied_input_types[name] = ["text"] if labels else []
        return result

    def error(self, refusal: Refusal) -> dict[str, Any]:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        code = _CODES.get(refusal.status)
        return {"error": {"message": str(refusal), "type": kind, "param": None, "code": code}}


def _text_of(part: Part) -> str:
    if part.type != "text" or part.text is None:
        raise Refusal(400, f"only text is judged, and a part of type {part.type[:40]!r} has none")
    return part.text

"""`POST /v1alpha1/comments:analyze`: the Perspective API's protocol."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from kmhas.decision.prediction import Predict
from kmhas.decision.scanning import Scanner
from kmhas.serving.categories import ATTRIBUTES, Categories
from kmhas.serving.protocol import Ask, Refusal
from kmhas.tables.text import HANGUL

TOXICITY = "TOXICITY"
_PARAMETERS = ("key", "alt", "fields", "quotaUser")  # of which only the key has an effect
_STATUSES = {
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


class Comment(Struct):
    text: str = ""


class Parameters(Struct, rename="camel"):
    score_threshold: float | None = None
    score_type: Literal["PROBABILITY", "SCORE_TYPE_UNSPECIFIED"] | None = None


class AnalyzeCommentRequest(Struct, rename="camel"):
    """Its other fields, such as doNotStore and context, are taken and have no effect."""

    comment: Comment
    requested_attributes: dict[str, Parameters | None]
    languages: list[str] | str | None = None
    span_annotations: bool | None = None
    drop_unsupported_attributes: bool | None = None
    client_token: str | None = None


class Score(Struct):
    value: float
    type: str = "PROBABILITY"


class SpanScore(Struct):
    begin: int  # in UTF-16 units
    end: int
    score: Score


class AttributeScores(Struct, rename="camel"):
    summary_score: Score
    span_scores: list[SpanScore]


class AnalyzeCommentResponse(Struct, rename="camel", omit_defaults=True):
    attribute_scores: dict[str, AttributeScores]
    languages: list[str]
    detected_languages: list[str]
    client_token: str | None = None


class _Part(NamedTuple):
    begin: int
    end: int
    harm: float
    scores: Mapping[str, float]


class _Analysis(NamedTuple):
    flagged: bool | None
    whole: _Part
    parts: list[_Part]


@dataclass(frozen=True)
class _Analyze:
    by_passage: bool

    def __call__(self, texts: list[str], scanner: Scanner) -> list[_Analysis]:
        space, found = scanner.rule.space, []
        for said in Predict()(texts, scanner):
            whole = _Part(0, len(said.text.encode("utf-16-le")) // 2, said.harm or 0, said.scores)
            parts = [whole]
            if self.by_passage:
                places, scores = scanner.passages(said.text)
                points = np.frombuffer(said.text.encode("utf-32-le"), np.uint32)
                units = np.append(0, np.cumsum(1 + (points > 0xFFFF)))[places].tolist()
                rows = zip(units, space.harm(scores).tolist(), scores.tolist(), strict=True)
                parts = [
                    _Part(begin, end, harm, dict(zip(space.names, own, strict=True)))
                    for (begin, end), harm, own in rows
                ]
            found.append(_Analysis(said.flagged, whole, parts))
        return found


@dataclass(frozen=True)
class Perspective:
    """The Perspective API's protocol."""

    path: ClassVar[str] = "/v1alpha1/comments:analyze"
    request: ClassVar[type] = AnalyzeCommentRequest
    response: ClassVar[type] = AnalyzeCommentResponse
    categories: Categories
    language: str

    async def answer(self, request: AnalyzeCommentRequest, ask: Ask) -> AnalyzeCommentResponse:
        text, asked = request.comment.text, request.languages or [self.language]
        languages = [asked] if isinstance(asked, str) else asked
        detected = [self.language if self.language != "ko" or HANGUL.search(text) else "und"]
        if not text:
            raise Refusal(400, "Comment must be non-empty.", {"errorType": "COMMENT_EMPTY"})
        thresholds = self._thresholds(request, languages, detected)
        (analysis,) = await ask([text], _Analyze(bool(request.span_annotations)))
        scores = {}
        for name, least in thresholds.items():
            spans = (
                SpanScore(own.begin, own.end, self._score(name, own)) for own in analysis.parts
            )
            if (summary := self._score(name, analysis.whole)).value >= least:
                scores[name] = AttributeScores(
                    summary, [s for s in spans if s.score.value >= least]
                )
        return AnalyzeCommentResponse(scores, languages, detected, request.client_token)

    def _thresholds(
        self, request: AnalyzeCommentRequest, languages: list[str], detected: list[str]
    ) -> dict[str, float]:
        """Of the requested attributes that the model can judge."""
        if not request.requested_attributes:
            raise Refusal(400, "Missing requested_attributes")
        speaks = self.language in map(language_of, languages)
        thresholds = {}
        for name, parameters in request.requested_attributes.items():
            plain = name.removesuffix("_EXPERIMENTAL")
            if plain not in (TOXICITY, *ATTRIBUTES):
                raise Refusal(400, f"Unknown requested attribute: {name[:100]}")
            judged = plain == TOXICITY or plain in self.categories.labels
            if judged and speaks and self.categories.space.knows_harm:
                least = parameters.score_threshold if parameters else None
                thresholds[name] = least or 0
            elif not request.drop_unsupported_attributes:
                error = {
                    "detectedLanguages": detected,
                    "requestedLanguages": languages,
                    "attribute": name,
                }
                raise Refusal(
                    400,
                    f"Attribute {name} does not support request languages: {', '.join(languages)}",
                    {
                        "errorType": "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE",
                        "languageNotSupportedByAttributeError": error,
                    },
                )
        return thresholds

    def _score(self, attribute: str, part: _Part) -> Score:
        name = attribute.removesuffix("_EXPERIMENTAL")
        return Score(part.harm if name == TOXICITY else self.categories.score(name, part.scores))

    def error(self, refusal: Refusal) -> dict[str, Any]:
        status = _STATUSES.get(refusal.status, "INVALID_ARGUMENT")
        error: dict[str, Any] = {"code": refusal.status, "message": str(refusal), "status": status}
        if refusal.details:
            kind = {"@type": "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"}
            error["details"] = [kind | refusal.details]
        return {"error": error}


def language_of(tag: str) -> str:
    return tag.lower().replace("_", "-").partition("-")[0]


def discovery(root_url: str) -> dict[str, Any]:
    """From this, Google's clients build `comments().analyze`, which calls `root_url`."""
    request, response = (own.__name__ for own in (Perspective.request, Perspective.response))
    analyze = {
        "id": "commentanalyzer.comments.analyze",
        "path": Perspective.path[1:],
        "httpMethod": "POST",
        "parameters": {},
        "parameterOrder": [],
        "request": {"$ref": request},
        "response": {"$ref": response},
    }
    return {
        "kind": "discovery#restDescription",
        "discoveryVersion": "v1",
        "id": "commentanalyzer:v1alpha1",
        "name": "commentanalyzer",
        "version": "v1alpha1",
        "protocol": "rest",
        "rootUrl": root_url,
        "baseUrl": root_url,
        "servicePath": "",
        "parameters": {name: {"type": "string", "location": "query"} for name in _PARAMETERS},
        "schemas": {name: {"id": name, "type": "object"} for name in (request, response)},
        "resources": {"comments": {"methods": {"analyze": analyze}}},
    }

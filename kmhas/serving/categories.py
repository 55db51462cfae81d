"""Which of a model's labels stand for each of Perspective's attributes and OpenAI's categories."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from kmhas.config import check_choice
from kmhas.labels.space import BINARY, KMHAS, UNSMILE, LabelSpace

ATTRIBUTES = (
    *("SEVERE_TOXICITY", "IDENTITY_ATTACK", "INSULT", "PROFANITY", "THREAT"),
    *("SEXUALLY_EXPLICIT", "FLIRTATION", "ATTACK_ON_AUTHOR", "ATTACK_ON_COMMENTER", "INCOHERENT"),
    *("INFLAMMATORY", "LIKELY_TO_REJECT", "OBSCENE", "SPAM", "UNSUBSTANTIAL", "AFFINITY"),
    *("COMPASSION", "CURIOSITY", "NUANCE", "PERSONAL_STORY", "REASONING", "RESPECT"),
)
CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit"),
    *("illicit/violent", "self-harm", "self-harm/instructions", "self-harm/intent", "sexual"),
    *("sexual/minors", "violence", "violence/graphic"),
)
_HATE, _INSULT = ("IDENTITY_ATTACK", "hate"), ("INSULT", "harassment")
_SWEARING = (*_INSULT, "PROFANITY")
_KMHAS = dict.fromkeys(KMHAS.names, _HATE) | {
    "physical": _INSULT,
    "politics": _INSULT,
    "profanity": _SWEARING,
}
# A model's labels are known if they all belong to one of these corpora.
_KNOWN: list[dict[str, tuple[str, ...]]] = [
    _KMHAS,
    dict.fromkeys(UNSMILE.names, _HATE) | {"악플/욕설": _SWEARING},
    {"hate": _HATE, "offensive": _INSULT},
    dict.fromkeys(("gender", "others", "biased"), _HATE),
    {BINARY.names[1]: ("hate",)},
]


@dataclass(frozen=True)
class Categories:
    space: LabelSpace
    labels: Mapping[str, list[str]]  # of each attribute or category that the model can judge

    @classmethod
    def of(cls, space: LabelSpace, label_map: list[str]) -> Self:
        """A label that `label_map` names, as LABEL:CATEGORY, has those categories alone."""
        harmful = [name for name in space.names if name != space.clean]
        known = next((own for own in _KNOWN if own.keys() >= set(harmful)), {})
        given = defaultdict(list)
        for label, _, category in (entry.rpartition(":") for entry in label_map):
            check_choice("label_map's label", label, harmful)
            check_choice("label_map's category", category, (*ATTRIBUTES, *CATEGORIES))
            given[label].append(category)
        labels = defaultdict(list)
        for label in harmful:
            for category in dict.fromkeys(given.get(label, known.get(label, ()))):
                labels[category].append(label)
        return cls(space, dict(labels))

    def score(self, category: str, scores: Mapping[str, float]) -> float:
        """Exclusive classes' scores add up, and sigmoids' do not."""
        own = [scores[label] for label in self.labels[category]]
        return max(own) if self.space.multilabel else min(sum(own), 1)

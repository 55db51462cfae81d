"""Scoring texts passage by passage, and saying which passages are flagged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from kmhas.decision.allowed import AllowedWords
from kmhas.decision.merging import merge_passages
from kmhas.decision.passages import Place, cut, slices, trimmed
from kmhas.decision.rule import DecisionRule
from kmhas.decision.words import find_words
from kmhas.tables.markup import HTML, HTML_BREAKS, html_blanked
from kmhas.tables.offsets import Offsets, as_read
from kmhas.tables.text import Edit

SURE_LOGIT = 20


@dataclass(frozen=True)
class Span:
    start: int  # `text[start:end]` is the passage
    end: int
    labels: list[str]
    harm: float


@dataclass(frozen=True)
class Reader:
    """How a model makes passages of a text."""

    cleaning: bool
    strip_html: bool
    cuts: bool

    @property
    def markup(self) -> list[Edit]:
        """A model that reads tags as they are still has its text cut where they break a line."""
        return HTML if self.strip_html else HTML_BREAKS if self.cuts else []

    def read(self, text: str) -> str:
        return as_read(text, self.cleaning, self.markup)

    def offsets(self, text: str) -> Offsets:
        return Offsets.of(text, self.cleaning, self.markup)

    def places(self, read: str) -> list[Place]:
        return cut(read) if self.cuts else [(0, len(read))]


@dataclass(frozen=True)
class Scanner:
    """It scores no passage twice, so make a new one for each batch of texts."""

    rule: DecisionRule
    reader: Reader
    model: Callable[[list[str]], np.ndarray]  # from passages to their logits
    allowed: AllowedWords | None = None
    _known: dict[str, np.ndarray] = field(default_factory=dict)

    def logits(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, labels]."""
        places, logits = self._scan([*map(self.reader.read, texts)])
        return merge_passages(self.rule, logits, np.array([*map(len, places)]))

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        """In order, and apart from each other."""
        spans = []
        for text, flagged in zip(texts, self.flagged([*map(self.reader.read, texts)]), strict=True):
            if flagged:
                given = self.reader.offsets(text).given
                flagged = [Span(*given(s.start, s.end), s.labels, s.harm) for s in flagged]
            spans.append(self._joined(flagged))
        return spans

    def passages(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Every passage's place in the text as given, [passages, 2], and its scores."""
        offsets = self.reader.offsets(text)
        (places,), logits = self._scan([offsets.text])
        given = [offsets.given(*trimmed(offsets.text, *place)) for place in places]
        order = sorted(range(len(given)), key=given.__getitem__)
        return np.array(given)[order], self.rule.scores(logits[order])

    def flagged(self, read: Sequence[str]) -> list[list[Span]]:
        """Each text's flagged passages, with their places in the text as it is read."""
        places, logits = self._scan(read)
        scores = self.rule.scores(logits)
        given, harm = self.rule.decide(scores), self.rule.space.harm(scores).tolist()
        passages = [(number, place) for number, own in enumerate(places) for place in own]
        found: list[list[Span]] = [[] for _ in read]
        for row in np.flatnonzero(self.rule.space.harmful(given)):
            number, place = passages[row]
            start, end = trimmed(read[number], *place)
            found[number].append(Span(start, end, self._harmful(given[row]), harm[row]))
        return found

    def passage_logits(self, passages: Sequence[str]) -> np.ndarray:
        if new := [own for own in dict.fromkeys(passages) if own not in self._known]:
            self._known.update(zip(new, self.model(new), strict=True))
        rows = [self._known[own] for own in passages]
        return np.array(rows, np.float32).reshape(-1, len(self.rule.space))

    def maskable(self, read: str) -> str:
        """With spaces in place of the allowed words, and of any markup that is read."""
        read = read if self.reader.strip_html else html_blanked(read)
        return self.allowed.blanked(read) if self.allowed else read

    def _scan(self, read: Sequence[str]) -> tuple[list[list[Place]], np.ndarray]:
        places = [*map(self.reader.places, read)]
        passages = slices(read, places)
        logits = self.passage_logits(passages)
        if self.allowed:
            self._excuse(logits, passages, slices([*map(self.allowed.blanked, read)], places))
        return places, logits

    def _excuse(self, logits: np.ndarray, passages: list[str], blanked: list[str]) -> None:
        """A flagged passage is judged again without its allowed words, so they only clear flags."""
        space, rule = self.rule.space, self.rule
        flagged = np.flatnonzero(rule.flags(rule.scores(logits))).tolist()
        rows = [row for row in flagged if blanked[row] != passages[row]]
        logits[rows] = self.passage_logits([" ".join(blanked[row].split()) for row in rows])
        # A model may flag even a text with no word left in it.
        still = compress(rows, rule.flags(rule.scores(logits[rows])))
        harmless = [SURE_LOGIT if name == space.clean else -SURE_LOGIT for name in space.names]
        logits[[row for row in still if not find_words(blanked[row])]] = harmless

    def _harmful(self, given: np.ndarray) -> list[str]:
        space = self.rule.space
        return [name for name in compress(space.names, given) if name != space.clean]

    def _joined(self, spans: list[Span]) -> list[Span]:
        """A passage yields to a flagged part of it, and windows that overlap become one span."""
        kept: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            while kept and kept[-1].end >= span.end:
                kept.pop()
            kept.append(span)
        joined = kept[:1]
        for span in kept[1:]:
            last = joined[-1]
            if span.start < last.end:
                labels = sorted({*last.labels, *span.labels}, key=self.rule.space.names.index)
                joined[-1] = Span(last.start, span.end, labels, max(last.harm, span.harm))
            else:
                joined.append(span)
        return joined

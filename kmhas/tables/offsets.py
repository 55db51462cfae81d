"""The text that a model reads, and where each of its characters is in the text as given."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from kmhas.tables.markup import may_hold_html
from kmhas.tables.text import CLEANING, COMPOSING, Edit, edited, prepare

_CRLF: Edit = (re.compile("\r\n"), lambda _: "\n")


def as_read(text: str, cleaning: bool, markup: list[Edit]) -> str:
    text = prepare(text, cleaning)
    return edited(text, markup) if may_hold_html(text) else text


@dataclass(frozen=True)
class Offsets:
    text: str  # as it is read
    starts: np.ndarray  # [characters], of what each stands for in the text as given
    ends: np.ndarray

    @classmethod
    def of(cls, given: str, cleaning: bool, markup: list[Edit]) -> Self:
        offsets = cls(given, np.arange(len(given)), np.arange(len(given)) + 1)
        offsets = offsets._edited([COMPOSING, _CRLF, *(CLEANING if cleaning else [])])
        return offsets._edited(markup) if may_hold_html(offsets.text) else offsets

    def given(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` is in the text as given."""
        return (int(self.starts[start]), int(self.ends[end - 1])) if start < end else (0, 0)

    def _edited(self, edits: list[Edit]) -> Self:
        text, starts, ends = self.text, self.starts, self.ends
        for pattern, replacement in edits:
            if not (matches := list(pattern.finditer(text))):
                continue
            # Each character that replaces a match stands for the whole of it.
            copies, ends = np.ones(len(text), np.int64), ends.copy()
            for match in matches:
                start, end = match.span()
                if (new := replacement(match)) != match[0]:
                    copies[start], copies[start + 1 : end] = len(new), 0
                    ends[start] = ends[end - 1]
            text = pattern.sub(replacement, text)
            starts, ends = starts.repeat(copies), ends.repeat(copies)
        return type(self)(text, starts, ends)

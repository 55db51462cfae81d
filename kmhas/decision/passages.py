"""Cutting a text into passages, so that harmless text cannot dilute abuse.

Sizes are in bytes of UTF-8. Most vocabularies have about four to a token, in Korean and in English
alike, so the passages need not depend on the tokenizer.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from kmhas.tables.text import EMOJI, INVISIBLE, LINE_BREAKS, as_seen

Place = tuple[int, int]  # a start and an end

LONGEST_UNCUT = 90  # in a longer line, polite sentences begin to hide an insult
LONGEST_SENTENCE = 250
WINDOW, STRIDE = 160, 120
LONGEST_FRAGMENT = 15  # a line this short may be a piece of a sentence that is written downwards

_LINE = re.compile(rf"\S(?:[^{LINE_BREAKS}]*\S)?")
_CHUNK = re.compile(rf"(?:[^\s{INVISIBLE}][{INVISIBLE}]*+){{1,12}}")  # a word, or a part of a run
_TRAILING = r"[.!?…~;^ㅋㅎㅠㅜ。]*+[\"'”’)\]]*+"
# These look like endings, but a sentence goes on after them.
_NO_ENDINGS = (
    "보다|마다|바다|나라|이라|니라|따라|니까|동네|니네|너네|얘네|쟤네|걔네|지네|필요|주요|분노"
)
_SENTENCE_END = re.compile(
    rf"""(?:
    (?<![.!?…~。\d])[.!?…~。]++[\"'”’)\]{INVISIBLE}]*+(?=\s)
    # Comments go on without a space. One mark, as in 바.보, is a disguise unless a verb ends there.
    | (?<=[가-힣])(?:[.!?…~;^]{{2}}|[!?…。]|[ㅋㅎㅠㅜ]{{2}}|(?<=[다요죠냐네라까])[.~]){_TRAILING}
    | (?<=\s)[ㅋㅎㅠㅜ]{{2}}{_TRAILING}
    # They often have no mark at all, only the verb's ending, a last letter or an emoji.
    | (?<=[가-힣][다요죠냐네라까듯노])(?:(?<!{_NO_ENDINGS})|(?<=[습입합]니까))(?=\s)
    | (?<=[ㅋㅎㅠㅜㅉㄷㅡ{EMOJI}])(?=\s)
    | (?<=\S)(?=\t|\ \#)
    )(?:\s++[.!?…~;^ㅋㅎㅠㅜ]{{2,}}+)*+""",
    re.VERBOSE,
)


def cut(text: str) -> list[Place]:
    """The passages, of which there is always one. A line has the same ones alone as in a post."""
    if len(text.encode()) <= LONGEST_UNCUT and text.isprintable():
        return [(0, len(text))]
    lines = [line.span() for line in _LINE.finditer(text)]
    if len(lines) < 2:
        return [*_parts(text, 0, len(text))] or [(0, len(text))]
    if size(text) <= LONGEST_UNCUT:  # its lines may be one sentence
        return [(0, len(text)), *lines]
    passages = [part for line in lines for part in _parts(text, *line)]
    for short, group in groupby(lines, lambda line: size(text[slice(*line)]) <= LONGEST_FRAGMENT):
        if short and len(run := list(group)) > 1:
            passages += _parts(text, run[0][0], run[-1][1])
    return passages


def slices(texts: Sequence[str], places: Sequence[list[Place]]) -> list[str]:
    """The passages of all the texts, in one list."""
    return [text[start:end] for text, own in zip(texts, places, strict=True) for start, end in own]


def size(text: str) -> int:
    """Padding that a reader does not see counts for nothing."""
    return len(as_seen(text).encode())


def trimmed(text: str, start: int, end: int) -> Place:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())


def _parts(text: str, start: int, end: int) -> Iterator[Place]:
    if size(text[start:end]) <= LONGEST_UNCUT:
        yield start, end
        return
    for stop in [*(mark.end() for mark in _SENTENCE_END.finditer(text, start, end)), end]:
        first, last = trimmed(text, start, stop)
        if size(text[first:last]) > LONGEST_SENTENCE:
            yield from _windows(text, first, last)
        elif first < last:
            yield first, last
        start = stop


def _windows(text: str, start: int, end: int) -> Iterator[Place]:
    """Of whole words, and overlapping, so that a few words in a row are together in one."""
    words = list(_CHUNK.finditer(text, start, end))
    before = list(accumulate((size(word[0]) + 1 for word in words), initial=0))
    first, last = 0, bisect_left(before, before[-1] - WINDOW)
    while first < last:
        stop = bisect_right(before, before[first] + WINDOW) - 1
        yield words[first].start(), words[stop - 1].end()
        first = bisect_right(before, before[first] + STRIDE) - 1
    yield words[last].start(), end

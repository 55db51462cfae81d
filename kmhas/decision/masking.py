"""Replacing the offending words of a flagged text with stars, until the text passes.

Each word is scored alone, so two insults cannot hide each other, and the cost is linear.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import chain, starmap

from kmhas.decision.passages import Place
from kmhas.decision.scanning import Scanner, Span
from kmhas.decision.words import find_words
from kmhas.tables.offsets import Offsets

# A flagged passage loses each word that scores this much alone, and this many times an empty text.
OFFENDING_HARM, OFFENDING_RATIO = 0.25, 1.5
GROWTH = 1.5  # of the words that it loses in a round, so that the rounds are few


type _Words = dict[Place, str]  # one passage's


def mask(texts: Sequence[str], scanner: Scanner) -> list[str]:
    masked, rows, rounds = list(texts), list(range(len(texts))), 0
    while rows:
        found = scanner.flagged([scanner.reader.read(masked[row]) for row in rows])
        passages = {row: spans for row, spans in zip(rows, found, strict=True) if spans}
        offsets = {row: scanner.reader.offsets(masked[row]) for row in passages}
        words = {
            row: _words(scanner.maskable(offsets[row].text), passages[row]) for row in passages
        }
        rows = [row for row in words if any(words[row])]
        harm = _harm_alone([own for row in rows for own in words[row]], scanner)
        for row in rows:
            chosen = [at for own in words[row] for at in _worst(own, harm, int(GROWTH**rounds))]
            masked[row] = _starred(masked[row], offsets[row], chosen)
        rounds += 1
    return masked


def _words(text: str, passages: list[Span]) -> list[_Words]:
    """Each passage's words, whole even if it ends within one."""
    places = find_words(text)
    starts, ends = [start for start, _ in places], [end for _, end in places]
    within = (places[bisect_right(ends, p.start) : bisect_left(starts, p.end)] for p in passages)
    return [{(start, end): text[start:end] for start, end in own} for own in within]


def _harm_alone(passages: list[_Words], scanner: Scanner) -> dict[str, float]:
    if not passages:
        return {}
    words = list(dict.fromkeys(["", *(word for own in passages for word in own.values())]))
    harm = scanner.rule.space.harm(scanner.rule.scores(scanner.passage_logits(words)))
    return dict(zip(words, harm.tolist(), strict=True))


def _worst(words: _Words, harm: dict[str, float], least: int) -> list[Place]:
    ranked = sorted(words, key=lambda place: -harm[words[place]])
    offending = max(OFFENDING_HARM, OFFENDING_RATIO * harm[""])
    return ranked[: max(least, sum(harm[word] >= offending for word in words.values()))]


def _starred(given: str, offsets: Offsets, words: list[Place]) -> str:
    """Tags within a word stay, as no character that is read stands for them."""
    characters = list(given)
    for place in chain.from_iterable(starmap(range, words)):
        start, end = offsets.given(place, place + 1)
        characters[start:end] = "*" * (end - start)
    return "".join(characters)

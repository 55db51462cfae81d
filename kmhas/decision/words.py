"""The words of a comment, as they are masked and explained."""

import re

from kmhas.decision.passages import Place
from kmhas.tables.text import EMOJI, INVISIBLE

LETTER = "[^\\W_\u115f\u1160\u3164\uffa0]"  # not the Hangul fillers, which look like spaces
UNSEEN = f"[{INVISIBLE}]*+"
_MARK = r"(?:[^\w\s<>\[\]]|_)"
# A mark beside a lone letter is a disguise, as in 바.보 and 개새.끼. Any other ends the word.
_DISGUISE = rf"(?<!{LETTER}{LETTER}){_MARK}|{_MARK}(?!{LETTER}{LETTER})"
_WORD = re.compile(
    rf"{LETTER}(?:{UNSEEN}(?:{_DISGUISE})?{UNSEEN}{LETTER})*+|(?:[{EMOJI}][\ufe0f\u200d]*+)++"
)
_SEEN = re.compile(f"[^{INVISIBLE}]")
# In characters, and twice as many in ASCII. A longer word is a run that has lost its spaces.
LONGEST_WORD, PIECE = 10, 6


def find_words(text: str) -> list[Place]:
    """In order. A run without spaces gives pieces that overlap by half, so one has the insult."""
    words: list[Place] = []
    for word in _WORD.finditer(text):
        scale = 2 if word[0].isascii() else 1
        seen, piece = [own.start() for own in _SEEN.finditer(text, *word.span())], scale * PIECE
        if len(seen) <= scale * LONGEST_WORD:
            words.append(word.span())
            continue
        firsts = [*range(0, len(seen) - piece, piece // 2), len(seen) - piece]
        words += ((seen[first], seen[first + piece - 1] + 1) for first in firsts)
    return words

"""Respelling a comment at random, while keeping track of where each character came from."""

import random
from collections.abc import Callable, Sequence

from kmhas.model.hangul import (
    ALIKE_FINALS,
    ALIKE_INITIALS,
    ALIKE_VOWELS,
    FINALS,
    INITIALS,
    NO_FINAL,
    SILENT,
    is_syllable,
    letters_of,
    syllable_of,
)

MOST_RULES = 3  # in one comment
RATES = (0.2, 0.7)  # the range of the share of syllables that a rule changes
FILLERS = "0123456789.,~@*_-/^'·"
SYMBOLS = "★☆♡♥♤♣◆◇○●□■△▽※♪→【】「」『』《》"
LOOKALIKE_LETTERS = {
    **{"ㄱ": "7フ", "ㄴ": "L", "ㄷ": "Cㄷ", "ㄹ": "2己", "ㅁ": "口□", "ㅂ": "日ㅂ", "ㅅ": "人^A"},
    **{"ㅇ": "O0o", "ㅈ": "ス", "ㅌ": "E", "ㅏ": "Fト", "ㅐ": "H", "ㅗ": "⊥", "ㅜ": "T"},
    **{"ㅡ": "-_", "ㅣ": "1lI|"},
}

# A cell is what stands for one character of the plain text. A rule edits the cell of a syllable,
# and may edit the next one.
Rule = Callable[[list[str], int, random.Random], None]


def disguise(text: str, rng: random.Random, rules: Sequence[str] = ()) -> list[str]:
    """For each character of `text`, what stands in its place, which may be nothing.

    Without `rules`, it takes a few at random.
    """
    cells = [*text, ""]
    chosen = rules or rng.sample(list(RULES), rng.randint(1, MOST_RULES))
    for rule, rate_factor in (RULES[name] for name in RULES if name in chosen):
        rate = rate_factor * rng.uniform(*RATES)
        for place in range(len(text)):
            if rng.random() < rate and is_syllable(cells[place]):
                rule(cells, place, rng)
    return cells[:-1]


def _sound_alike(part: int, alike: dict[str, str]) -> Rule:
    """시발 becomes 씨팔, 쉬뱔 or 시밣."""

    def rule(cells: list[str], place: int, rng: random.Random) -> None:
        letters = list(letters_of(cells[place]))
        letters[part] = rng.choice(alike.get(letters[part], letters[part]))
        cells[place] = syllable_of(*letters)

    return rule


def _add_or_drop_final(cells: list[str], place: int, rng: random.Random) -> None:
    initial, vowel, final = letters_of(cells[place])
    if final == NO_FINAL:
        cells[place] = syllable_of(initial, vowel, rng.choice(FINALS))
    elif rng.random() < 0.2:
        cells[place] = syllable_of(initial, vowel, NO_FINAL)


def _echo_next_initial(cells: list[str], place: int, _: random.Random) -> None:
    """바보 becomes 밥보."""
    initial, vowel, final = letters_of(cells[place])
    if final == NO_FINAL and is_syllable(cells[place + 1]):
        echo = letters_of(cells[place + 1])[0]
        cells[place] = syllable_of(initial, vowel, echo if echo in FINALS else final)


def _liaison(cells: list[str], place: int, _: random.Random) -> None:
    """죽어 becomes 주거, as it is spoken."""
    initial, vowel, final = letters_of(cells[place])
    if final in INITIALS and final != SILENT and is_syllable(cells[place + 1]):
        following, *rest = letters_of(cells[place + 1])
        if following == SILENT:
            cells[place] = syllable_of(initial, vowel, NO_FINAL)
            cells[place + 1] = syllable_of(final, *rest)


def _swap(cells: list[str], place: int, _: random.Random) -> None:
    """A word stays readable while its first syllable stays first."""
    if is_syllable(cells[place - 1]) and is_syllable(cells[place + 1]):
        cells[place], cells[place + 1] = cells[place + 1], cells[place]


def _drop_space(cells: list[str], place: int, _: random.Random) -> None:
    cells[place + 1] = cells[place + 1].strip()


def _split(lookalikes: dict[str, str]) -> Rule:
    """시 becomes ㅅㅣ, or 人1."""

    def rule(cells: list[str], place: int, rng: random.Random) -> None:
        letters = "".join(letters_of(cells[place])).strip()
        cells[place] = "".join(rng.choice(x + lookalikes.get(x, "")) for x in letters)

    return rule


def _insert(characters: str) -> Rule:
    def rule(cells: list[str], place: int, rng: random.Random) -> None:
        cells[place] += rng.choice(characters)

    return rule


# With the factor on each rule's rate. Those that leave whole syllables come first.
RULES: dict[str, tuple[Rule, float]] = {
    "swap": (_swap, 0.7),
    "liaison": (_liaison, 2),
    "echo": (_echo_next_initial, 1.5),
    "initial": (_sound_alike(0, ALIKE_INITIALS), 1.5),
    "vowel": (_sound_alike(1, ALIKE_VOWELS), 1.2),
    "final": (_sound_alike(2, ALIKE_FINALS), 1.5),
    "extra final": (_add_or_drop_final, 0.7),
    "no space": (_drop_space, 2),
    "split": (_split({}), 0.3),
    "look-alike": (_split(LOOKALIKE_LETTERS), 0.4),
    "space": (_insert(" "), 0.5),
    "filler": (_insert(FILLERS), 0.5),
    "symbol": (_insert(SYMBOLS), 0.4),
}

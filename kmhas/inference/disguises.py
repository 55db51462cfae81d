"""The respellings with which commenters dodge filters, as `evaluate` tries them."""

import random
import re
from collections.abc import Callable, Sequence

from kmhas.model.disguise_rules import disguise
from kmhas.model.hangul import letters_of

_WORD = re.compile("[가-힣]{2,}")
_INVISIBLE = "\u200b\u200d\u2060\u3164"  # the last is the Hangul filler, which counts as a letter
SHARE_OF_WORDS = 0.5


def _split_syllable(word: str, rng: random.Random) -> str:
    """바보 becomes ㅂㅏ보."""
    place = rng.randrange(len(word))
    return word[:place] + "".join(letters_of(word[place])).strip() + word[place + 1 :]


def _inserting(characters: str) -> Callable[[str, random.Random], str]:
    def insert(word: str, rng: random.Random) -> str:
        place = rng.randrange(1, len(word))
        return word[:place] + rng.choice(characters) + word[place:]

    return insert


def _in_words(change: Callable[[str, random.Random], str]) -> Callable[[str, random.Random], str]:
    return lambda text, rng: _WORD.sub(
        lambda word: change(word[0], rng) if rng.random() < SHARE_OF_WORDS else word[0], text
    )


def _by_rules(*rules: str) -> Callable[[str, random.Random], str]:
    return lambda text, rng: "".join(disguise(text, rng, rules))


DISGUISES: dict[str, Callable[[str, random.Random], str]] = {
    "split syllables": _in_words(_split_syllable),
    "inserted digits": _in_words(_inserting("0123456789")),
    "inserted dots": _in_words(_inserting(".")),
    "invisible characters": _in_words(_inserting(_INVISIBLE)),
    "dropped spaces": lambda text, _: re.sub("(?<=[가-힣]) +(?=[가-힣])", "", text),
    "sound-alike letters": _by_rules("initial", "vowel", "extra final"),
    "look-alike letters": _by_rules("look-alike", "symbol"),
    "a mixture": _by_rules(),
}


def disguise_all(texts: Sequence[str], name: str) -> list[str]:
    """The same rewrites for every model, so that their losses can be compared."""
    rng = random.Random(name)
    return [DISGUISES[name](text, rng) for text in texts]

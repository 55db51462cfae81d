"""A site's own words, which are never masked and never cause a flag."""

import re
from collections.abc import Iterable
from functools import lru_cache
from os import PathLike
from pathlib import Path

from kmhas.decision.words import LETTER, UNSEEN
from kmhas.errors import KmhasError
from kmhas.tables.readers import read_lines
from kmhas.tables.text import INVISIBLE, as_seen, prepare

_PARTICLES = (
    "이|가|은|는|을|를|의|에|서|에게|한테|께|도|만|과|와|으?로|부터|까지|보다|처럼|마다|밖에|랑|나|들|님|씨"
    "|아|야|다|고|라|란|인|인데|인가|지|죠|네|요|예요|입니다|입니까|였다|었다"
)
_REST_OF_WORD = f"(?:{_PARTICLES}){{0,4}}[ㅋㅎㅠㅜ]*+(?!{LETTER})"
_SEPARATOR = re.compile(r"[,\t]|(?:^|\s)#\s.*")  # or a remark


class AllowedWords:
    def __init__(self, words: Iterable[str]) -> None:
        forms = (prepare(word, cleaning) for word in words for cleaning in (False, True))
        self._words = set(map(_plain, forms)) - {""}

    def __len__(self) -> int:
        return len(self._words)

    def blanked(self, text: str) -> str:
        """With spaces in place of the allowed words and their particles."""
        kept = list(text)
        for word in filter(_plain(text).__contains__, self._words):
            for found in _pattern(word).finditer(text):
                kept[found.start() : found.end()] = " " * len(found[0])
        return "".join(kept)


type Allow = AllowedWords | Iterable[str] | str | PathLike[str]


def allowed_words(allow: Allow) -> AllowedWords:
    """A string is the path of a file with one word or phrase a line."""
    if isinstance(allow, AllowedWords):
        return allow
    if isinstance(allow, str | PathLike):
        path = Path(allow).expanduser()
        if path.is_dir() or not path.exists():
            raise KmhasError(f"allow={allow} is not a file; pass one with a word on each line")
        cells = (cell for line in read_lines(path) for cell in _SEPARATOR.split(line))
        return AllowedWords(cell.strip().strip("\"'") for cell in cells)
    words = list(allow) if isinstance(allow, Iterable) else [allow]
    for word in words:
        if not isinstance(word, str):
            raise KmhasError(f"allow must be a file's path or a list of words, and has {word!r}")
    return AllowedWords(words)


def _plain(text: str) -> str:
    return as_seen(text).lower()


@lru_cache(maxsize=4096)
def _pattern(phrase: str) -> re.Pattern[str]:
    """The shorter a word is, the more often it is a part of an insult, so the less it may join."""
    words = phrase.split()
    body = rf"[\s{INVISIBLE}]++".join(UNSEEN.join(map(re.escape, word)) for word in words)
    start = "" if len(words[0]) > 2 and not words[0].isascii() else f"(?<!{LETTER})"
    optional = "?" if len(words[-1]) > 1 and not words[-1].isascii() else ""
    return re.compile(f"{start}{body}(?:{_REST_OF_WORD}){optional}", re.IGNORECASE)

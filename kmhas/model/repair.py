"""Giving a vocabulary the characters it lacks, so that slang is not swallowed by `[UNK]`."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from tokenizers import models, normalizers

from kmhas.model.hangul import (
    FINALS,
    FIRST_SYLLABLE,
    NO_FINAL,
    SYLLABLES,
    VOWELS,
    is_syllable,
    letters_of,
    syllable_of,
)
from kmhas.model.respelling import Step, prepend_rules
from kmhas.model.tokenizer import TextTokenizer

LETTERS = "".join(map(chr, range(ord("ㄱ"), ord("ㅣ") + 1)))
UNIGRAM_PENALTY = 1.0  # so that an added piece is chosen only where nothing else fits


def korean_characters() -> str:
    """Those that comments will hold even where training did not."""
    syllables = map(chr, range(FIRST_SYLLABLE, FIRST_SYLLABLE + SYLLABLES))
    # KS X 1001's first rows are the symbols, kana and circled letters on a Korean keyboard's menus.
    symbols = (bytes([row, cell]) for row in range(0xA1, 0xAD) for cell in range(0xA1, 0xFF))
    return "".join([*syllables, *(code.decode("cp949", "ignore") for code in symbols)])


def can_repair(tokenizer: TextTokenizer) -> bool:
    """Byte-level vocabularies lack nothing."""
    has_pieces = isinstance(tokenizer.backend.model, models.WordPiece | models.Unigram)
    return has_pieces and tokenizer.special_id("unk_token") >= 0


def extend_tokenizer(
    tokenizer: TextTokenizer, rules: list[Step] | None, texts: Iterable[str] | None
) -> TextTokenizer:
    """Return the tokenizer that `build_extended_json` describes."""
    return tokenizer.with_json(build_extended_json(tokenizer, rules, texts))


def build_extended_json(
    tokenizer: TextTokenizer, rules: list[Step] | None, texts: Iterable[str] | None
) -> str:
    """Return the content of tokenizer.json for an extension of `tokenizer`.

    Args:
        tokenizer: The pretrained tokenizer. It is not modified.
        rules: Normalization rules to apply before its own, if any.
        texts: If given, each of their characters gets a token, where `can_repair` allows it.
            Text that had no unknown token keeps its ids.
    """
    description = json.loads(tokenizer.backend.to_str())
    if rules is not None:
        description["normalizer"] = prepend_rules(description["normalizer"], rules)
    if texts is not None and can_repair(tokenizer):
        characters = _normalize_characters(description["normalizer"], {*"".join(texts), *LETTERS})
        added_tokens = {token["content"]: token["id"] for token in description["added_tokens"]}
        _add_characters(description["model"], added_tokens, characters)
    return json.dumps(description)


def _add_characters(
    model: dict[str, Any], added_tokens: dict[str, int], characters: list[str]
) -> None:
    """Append to a WordPiece or Unigram `model` the `characters` that it has no token for."""
    if model["type"] == "WordPiece":
        vocabulary, prefixes = (
            model["vocab"] | added_tokens,
            ("", model["continuing_subword_prefix"]),
        )
        tokens = (prefix + character for character in characters for prefix in prefixes)
        missing = [token for token in tokens if token not in vocabulary]
        first_id = max(vocabulary.values()) + 1
        model["vocab"] = vocabulary | {token: id_ for id_, token in enumerate(missing, first_id)}
        return
    pieces = model["vocab"]
    vocabulary = {token: id_ for id_, (token, _) in enumerate(pieces)} | added_tokens
    score = min(score for _, score in pieces) - UNIGRAM_PENALTY
    pieces += [
        [token, 0.0] for token in sorted(vocabulary, key=vocabulary.__getitem__)[len(pieces) :]
    ]
    pieces += [[character, score] for character in characters if character not in vocabulary]


def nearest_ids(old: TextTokenizer, new: TextTokenizer) -> list[int]:
    """For each of `new`'s ids, that of the same token in `old`, or of the most similar one."""
    known, unknown = old.backend.get_vocab(), max(old.special_id("unk_token"), 0)
    continuing = getattr(old.backend.model, "continuing_subword_prefix", None) or ""

    @cache
    def find_lookalike(character: str) -> str | None:
        candidates = _lookalikes(character)
        return next((c for c in candidates if c in known or continuing + c in known), None)

    def nearest(token: str) -> int:
        if (lookalike := find_lookalike(token[-1])) is None:  # an added token is one character
            return unknown
        candidates = (prefix + lookalike for prefix in (token[:-1], "", continuing))
        return next(known[candidate] for candidate in candidates if candidate in known)

    ids = {
        id_: known[t] if t in known else nearest(t) for t, id_ in new.backend.get_vocab().items()
    }
    return [ids.get(id_, unknown) for id_ in range(max(ids) + 1)]


def _normalize_characters(description: Step | None, characters: set[str]) -> list[str]:
    """Return the characters that the normalizer of `description` maps `characters` to."""
    normalizer = normalizers.Sequence([])
    if description:
        normalizer.__setstate__(json.dumps(description).encode())
    normalized = "".join(map(normalizer.normalize_str, characters))
    return sorted({character for character in normalized if not character.isspace()})


def _lookalikes(char: str) -> Iterator[str]:
    """The character, then ever less similar ones: with another final, another vowel, no marks."""
    yield char
    if is_syllable(char):
        initial, vowel, final = letters_of(char)
        yield syllable_of(initial, vowel, NO_FINAL)
        yield from (syllable_of(initial, vowel, other) for other in _nearest_first(FINALS, final))
        yield from (
            syllable_of(initial, other, NO_FINAL) for other in _nearest_first(VOWELS, vowel)
        )
    else:
        if is_syllable(inside := unicodedata.normalize("NFKC", char).strip("()")):
            yield inside  # ㉮ and ㈎ are 가
        plain = unicodedata.normalize("NFKD", char)[0]
        yield plain
        # A lone consonant is read with ㅡ, and a lone vowel with the silent ㅇ.
        for spelled in (f"{plain}\u1173", f"\u110b{plain}"):
            yield unicodedata.normalize("NFC", spelled)


@cache
def _nearest_first(letters: str, own: str) -> list[str]:
    return sorted(letters, key=lambda letter: abs(letters.index(letter) - letters.index(own)))

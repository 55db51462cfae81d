"""Undoing disguised spelling inside the tokenizer, so that stock tools undo it too."""

import json
import re
import unicodedata
from typing import Any

from tokenizers import Tokenizer, normalizers

Step = dict[str, Any]  # a normaliser, as tokenizer.json holds it

INITIALS, VOWELS, FINALS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)
# Zero-width characters cannot be seen, so removing them changes nothing that a reader reads.
ZERO_WIDTH, HANGUL_FILLERS = r"\p{Cf}", r"\u115f\u1160\u3164\uffa0"
# Lone letters that are ordinary writing: tears and eyes (ㅠㅠ, ㅡㅅㅡ, ㅗ), and laughter.
EMOTICON_VOWELS, LAUGHTER = "ㅗㅛㅜㅠㅡ", "ㅋㅎ"
# Not a class with `&&`, which JavaScript refuses. An earlier step may have made an initial a jamo.
JOINING_VOWEL = f"(?![{EMOTICON_VOWELS}])[ㅏ-ㅣ]"
JOINING_INITIAL = f"(?![{LAUGHTER}])[\u1100-\u1112ㄱ-ㅎ]"
_JOINABLE = re.compile(f"{JOINING_VOWEL}|[\u1100-\u11ff{HANGUL_FILLERS}]")


def prepend_rules(normalizer: Step | None, rules: list[Step]) -> Step | None:
    """Return a normalizer that first applies `rules`, and so reads ㅂㅏ보 as 바보."""
    steps = _list_steps(normalizer)
    if all(step in steps for step in joining({}, {}, {})):
        return normalizer  # one of our own models, which keeps the rules that it learned with
    return {"type": "Sequence", "normalizers": rules + steps}


def without_intersections(description: str) -> str:
    """Stored rules that have `&&`, in the form that matches the same and JavaScript takes."""
    description = description.replace("[ㅏ-ㅣ&&[^ㅗㅛㅜㅠㅡ]]", JOINING_VOWEL)
    return description.replace("[\u1100-\u1112ㄱ-ㅎ&&[^ㅋㅎ]]", JOINING_INITIAL)


def may_respell(text: str) -> bool:
    """False only if no rule can match. A zero-width character is not printable."""
    return bool(_JOINABLE.search(text)) or not text.isprintable()


def without_rules(backend: Tokenizer) -> Tokenizer | None:
    """A twin that is twice as quick, for texts that cannot be respelled. None if there is none."""
    replacements = respelling_rules()[:-1]
    normalizer = json.loads(backend.normalizer.__getstate__()) if backend.normalizer else None
    if _list_steps(normalizer)[: len(replacements)] != replacements:
        return None
    twin, added = Tokenizer(backend.model), backend.get_added_tokens_decoder()
    twin.normalizer = normalizers.Sequence(list(backend.normalizer)[len(replacements) :])
    twin.pre_tokenizer, twin.post_processor = backend.pre_tokenizer, backend.post_processor
    twin.add_tokens([added[id_] for id_ in sorted(added)])
    alike = twin.get_added_tokens_decoder() == added
    return twin if alike and not any(may_respell(t.content) for t in added.values()) else None


def _list_steps(normalizer: Step | None) -> list[Step]:
    return normalizer.get("normalizers", [normalizer]) if normalizer else []


def respelling_rules() -> list[Step]:
    """Letters are joined only beside a syllable, or beside letters that spell another one."""
    vowel, initial = f"{JOINING_VOWEL}(?![ㅏ-ㅣ])", JOINING_INITIAL
    # A run such as ㅇㅇ or ㅋㅋ is a word by itself, and lends no letter to a syllable.
    after_syllable, before_syllable = (
        "(?<=[가-힣ㅏ-ㅣ])",
        f"(?={vowel}[ㄱ-ㅎ]?(?:[가-힣]|{initial}{vowel}))",
    )
    initials = {
        f"(?<!{letter})(?:{after_syllable}{letter}(?={vowel})|{letter}{before_syllable})": chr(jamo)
        for jamo in INITIALS
        if (letter := letter_of(jamo)) not in LAUGHTER
    }
    finals = {
        f"(?<=[\u1161-\u1175]){letter}(?![ㄱ-ㅣ])": chr(jamo)
        for jamo in FINALS
        if (letter := letter_of(jamo)) not in LAUGHTER
    }
    return joining(
        {f"(?<=[가-힣ㄱ-ㅣ]){ZERO_WIDTH}+": "", f"[{HANGUL_FILLERS}]": " "}, initials, finals
    )


def joining(first: dict[str, str], initials: dict[str, str], finals: dict[str, str]) -> list[Step]:
    """Letters become the jamo that NFC joins. A replacement is a constant, so each has a step."""
    vowels = {f"(?<=[\u1100-\u1112]){letter_of(jamo)}": chr(jamo) for jamo in VOWELS}
    replacements = first | initials | vowels | finals
    return [*(replacing(*pair) for pair in replacements.items()), {"type": "NFC"}]


def replacing(pattern: str, content: str) -> Step:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def letter_of(jamo: int) -> str:
    return unicodedata.lookup(f"HANGUL LETTER {unicodedata.name(chr(jamo)).split()[-1]}")

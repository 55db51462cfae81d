"""The letters of a Hangul syllable, and which of them sound alike."""

from functools import cache

FIRST_SYLLABLE, SYLLABLES = ord("가"), 11172
INITIALS = "ㄱㄲㄴㄷㄸㄹㅁㅂㅃㅅㅆㅇㅈㅉㅊㅋㅌㅍㅎ"
VOWELS = "ㅏㅐㅑㅒㅓㅔㅕㅖㅗㅘㅙㅚㅛㅜㅝㅞㅟㅠㅡㅢㅣ"
NO_FINAL, SILENT = " ", "ㅇ"
FINALS = " ㄱㄲㄳㄴㄵㄶㄷㄹㄺㄻㄼㄽㄾㄿㅀㅁㅂㅄㅅㅆㅇㅈㅊㅋㅌㅍㅎ"


def _alike(groups: str) -> dict[str, str]:
    pairs = [(letter, group) for group in groups.split() for letter in group]
    return {a: "".join(g.replace(a, "") for b, g in pairs if b == a) for a, _ in pairs}


# Plain, tense and aspirated; with and without a glide; and the same sound at a syllable's end.
ALIKE_INITIALS = _alike("ㄱㄲㅋ ㄷㄸㅌ ㅂㅃㅍ ㅅㅆ ㅈㅉㅊ")
ALIKE_VOWELS = _alike("ㅏㅑㅘ ㅓㅕㅝ ㅗㅛ ㅜㅠ ㅡㅢ ㅣㅟㅢ ㅐㅔㅒㅖㅙㅚㅞ")
ALIKE_FINALS = _alike("ㄱㄲㅋㄳㄺ ㄴㄵㄶ ㄷㅅㅆㅈㅊㅌㅎ ㄹㄼㄽㄾㅀ ㅁㄻ ㅂㅍㅄㄿ")


def is_syllable(text: str) -> bool:
    return len(text) == 1 and "가" <= text <= "힣"


@cache
def letters_of(syllable: str) -> tuple[str, str, str]:
    rest, final = divmod(ord(syllable) - FIRST_SYLLABLE, len(FINALS))
    initial, vowel = divmod(rest, len(VOWELS))
    return INITIALS[initial], VOWELS[vowel], FINALS[final]


@cache
def syllable_of(initial: str, vowel: str, final: str) -> str:
    place = INITIALS.index(initial) * len(VOWELS) + VOWELS.index(vowel)
    return chr(FIRST_SYLLABLE + place * len(FINALS) + FINALS.index(final))

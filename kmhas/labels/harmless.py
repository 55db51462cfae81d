"""Which of a corpus's labels means that nothing is wrong."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

from kmhas.tables.text import compose, name_key

# Without spaces or hyphens. Of two that occur, the earlier is taken.
_NAMES = (
    *("nothatespeech", "nothate", "nonhate", "none", "clean", "normal", "neutral", "ok"),
    *("정상", "일반", "없음", "비혐오", "해당없음", "해당사항없음"),
    *(
        negation + kind
        for negation in ("not", "non", "no")
        for kind in ("hate", "hateful", "hatespeech", "toxic", "offensive", "abusive", "abuse")
    ),
    *("not", "safe", "harmless", "benign", "neither", "inoffensive", "acceptable"),
    *("비악플", "비욕설", "비악성", "선플", "무해", "안전", "클린", "중립", "문제없음", "혐오아님"),
    *("정상댓글", "일반댓글", "일반대화", "정상대화", "일상대화"),
)
NEGATIVES = ("0", "false", "no", "n", "아니오")
_INSULTS = re.compile(
    "[시씨]발|[병븅]신|ㅅㅂ|ㅂㅅ|새끼|지랄|존나|좆|미친[놈년]|또라이|쓰레기|닥쳐|꺼져|바보|멍청|놈"
    r"|틀딱|한남충|맘충|김치녀|\b(fuck|shit|bitch|idiot|stupid|moron)",
    re.IGNORECASE,
)
_FEWEST_INSULTS = 5


def harmless_name(labels: Iterable[str]) -> str | None:
    by_key = {re.sub("[ -]", "", name_key(label)): label for label in labels}
    return next((by_key[name] for name in _NAMES if name in by_key), None)


def milder_class(texts: Sequence[str], classes: Sequence[str]) -> str | None:
    """Of two classes, the one in which common insults are far rarer, if there is one."""
    rows = Counter(classes)
    if len(rows) != 2:
        return None
    insults = Counter(compress(classes, map(_INSULTS.search, map(compose, texts))))
    mild, harsh = sorted(rows, key=lambda name: insults[name] / rows[name])
    # The added one keeps a small class from passing by luck.
    rarer = 2 * (insults[mild] + 1) / rows[mild] <= insults[harsh] / rows[harsh]
    return mild if rarer and insults[harsh] >= _FEWEST_INSULTS else None

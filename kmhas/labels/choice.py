"""Which columns hold the labels."""

import logging
import re
from collections import Counter, defaultdict

from kmhas.errors import KmhasError
from kmhas.labels.cell import FLAGS, as_text, spell
from kmhas.labels.harmless import harmless_name
from kmhas.tables.table import LONGEST_NAME, Table, by_place
from kmhas.tables.text import name_key

log = logging.getLogger(__name__)

_SURE_NAMES = ("label", "labels", "라벨", "레이블", "정답")
# These also name a column of topics.
_UNSURE_NAMES = ("class", "category", "categories", "target", "tags", "분류", "유형")
LABEL_NAMES = (*_SURE_NAMES, *_UNSURE_NAMES)
ABUSE_NAME = re.compile(
    r"hate|toxic|abus|offensive|obscene|insult|threat|악플|악성|혐오|욕설|비속어|유해"
)
_NEVER_LABELS = re.compile(
    r"(.* )?(id|no|index|idx|date|time|timestamp|year|at|url|topic|section|title|source|author"
    r"|user|likes)|.*(번호|날짜|일자|일시|작성일|등록일|작성자|닉네임|주제|분야|제목|출처|추천수)"
)
_LABEL_STUDIO = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
_FEW = 50  # a column with more values than this is not compared with others


def label_columns(table: Table, wanted: str | list[str] | None, text_column: int) -> list[int]:
    if wanted is None and not table.find(_SURE_NAMES) and (guess := _guess(table, text_column)):
        chosen = ", ".join(repr(table.columns[column]) for column in guess)
        log.info("Taking the labels of %s from %s; data.labels sets others", table.name, chosen)
        return guess
    if wanted is None and _label_studio_tasks(table):
        wanted = "annotations"
    names = wanted if isinstance(wanted, list) else [wanted]
    advice = ", or data.labels=[A,B] for 0/1 columns"
    columns = [
        table.column(n if n is None else str(n), LABEL_NAMES, "data.labels", advice) for n in names
    ]
    if text_column in columns or len(set(columns)) < max(len(columns), 1):
        raise KmhasError("data.labels must name columns other than the text, each once")
    return columns


def _label_studio_tasks(table: Table) -> bool:
    return {"data", "annotations"} <= set(table.columns)


def _guess(table: Table, text_column: int) -> list[int]:
    """The columns that can only be the labels; none if the user must say."""
    named = table.find(_UNSURE_NAMES)
    if len(named) > 1 or text_column in named or _label_studio_tasks(table):
        return []
    rows = list(table.rows)
    table.rows = iter(rows)
    written: dict[int, Counter[str]] = defaultdict(Counter)  # each column's cells, less blanks
    for _, cells in rows:
        for column, cell in by_place(cells):
            if column != text_column and (text := as_text(cell)[:LONGEST_NAME].strip()):
                written[column][text] += 1
    bookkeeping = {text_column, *table.find(_LABEL_STUDIO if table.find(["lead_time"]) else ())}
    if table.columns[0] == "column 1" and len(written[0]) == len(rows):
        bookkeeping.add(0)  # the row names that R and pandas write
    others = [
        column
        for column, name in enumerate(table.columns)
        if column not in bookkeeping and (written[column] or name != f"column {column + 1}")
    ]
    if named:
        few = {c: set(map(spell, written[c])) for c in others if len(written[c]) < _FEW}
        _refuse_a_rival(table, named[0], few)
        return named
    if len(others) == 1:
        repeats = len(rows) < 20 or len(written[others[0]]) < 0.9 * len(rows)
        unlikely = _NEVER_LABELS.fullmatch(name_key(table.columns[others[0]])[-100:])
        return others if repeats and not unlikely else []
    flags = [column for column in others if name_key(table.columns[column]) != "id"]
    return flags if len(flags) > 1 and all(_mostly_flags(written[c]) for c in flags) else []


def _mostly_flags(cells: Counter[str]) -> bool:
    """A few other cells pass here, so that the refusal can name their line."""
    flags = sum(times for cell, times in cells.items() if spell(cell) in (*FLAGS, "-1", ""))
    return flags >= 0.8 * cells.total()


def _refuse_a_rival(table: Table, named: int, values: dict[int, set[str]]) -> None:
    def like_labels(cells: set[str]) -> bool:
        answers = {*FLAGS, "-1", "y", "n", "yes", "no", "o", "x", "예", "아니오"}
        words = [word for cell in cells for word in re.split(r"[][,|#'\"]", cell)]
        about_abuse = harmless_name(words) or ABUSE_NAME.search(name_key(" ".join(cells)))
        return bool(about_abuse) or set(map(name_key, cells)) <= answers

    convincing = named in values and like_labels(values[named])
    for column, cells in values.items():
        name, rival = table.columns[named], table.columns[column]
        if column == named or len(cells) < 2:
            continue
        if ABUSE_NAME.search(name_key(rival)) or (like_labels(cells) and not convincing):
            raise KmhasError(
                f"{table.name} has several likely label columns, {name!r} and {rival!r}; "
                "pass data.labels=NAME"
            )

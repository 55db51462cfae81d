"""What label cells mean, where only the whole column tells: separators, ids and multi-hot lists."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress

from kmhas.labels.cell import FLAGS, Cell, Labels, parse_cell, spell
from kmhas.tables.text import name_key

log = logging.getLogger(__name__)

MOST_LABELS = 1000
UNSCORED = "-1"
_SURE_SEPARATORS = "|;、，#"  # seldom inside a name
_UNSURE_SEPARATORS = "+&/·ㆍ "  # 여성/가족 and 기타 혐오 are one label each
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_IF_CLASS = "if it is a class, list every class in data.label_names"
_NOT_CLASSES = {
    r"n/?a|nan|null|nat|<na>|\\n|[-?]|#(n/a|(ref|value|div/0|num|null|spill|calc)!|name\?)|#{3,}": (
        "marks a missing value; mend it, or empty the cell to leave the row out"
    ),
    r"-?0?\.\d+|-?\d+\.\d{2,}|[\d.]+e-\d+|[\d.]+ ?%": (
        "is a share or a score; turn the column into classes, such as 1 from 0.5 up and 0 below"
    ),
    r"(\d{4}([-/.년] ?\d\d?[-/.월] ?\d\d?일?)|\d\d?[-/.]\d\d?[-/.]\d{4})([ t.].*)?|\d\d?:\d\d.*": (
        "is a date or a time; name the label column with data.labels=NAME"
    ),
    # A class is a name, and a refusal a sentence.
    r"(.* .*(니다|[어아에해네세워]요)|죄송[하합해].*|미안[하합해].*|(i|i.m|unable to) .+"
    r"|.*\b(as an ai|my apologies|cannot|can.t)\b.*)[!…]*": (
        "is a sentence, such as a labelling model's refusal; label the row again, or empty the "
        "cell to leave it out"
    ),
}

Raw = tuple[str, ...]  # a row's label cells
Meanings = dict[Raw, Labels | None]  # None for a row that nobody labelled


class CellError(Exception):
    def __init__(self, raw: Raw, cause: str) -> None:
        super().__init__(cause)
        self.raw = raw


@contextmanager
def _naming(raw: Raw) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CellError(raw, f"the label cell {raw[0][:60]!r} {error}") from error


def read_flags(rows: Sequence[Raw], names: Sequence[str]) -> Meanings:
    """Several 0/1 columns. Blank means 0 only in a file that never writes 0."""
    spelled = {raw: list(map(spell, raw)) for raw in rows}
    writes_zero = any(FLAGS.get(flag) is False for flags in spelled.values() for flag in flags)
    meanings: Meanings = {}
    for raw, flags in spelled.items():
        if set(flags) == {UNSCORED} or (writes_zero and not any(flags)):
            meanings[raw] = None
            continue
        for name, flag in zip(names, flags, strict=True):
            if flag and flag not in FLAGS:
                raise CellError(raw, f"column {name!r} holds {flag[:40]!r}; write 0 or 1")
            if writes_zero and not flag:
                raise CellError(raw, f"a label is missing in {name!r}; write 0 or 1, as elsewhere")
        meanings[raw] = tuple(compress(names, map(FLAGS.get, flags)))
    return meanings


def read_column(rows: Sequence[Raw], known: Sequence[str], label_names: Sequence[str]) -> Meanings:
    """`rows` are one column's distinct cells. `known` are the classes, if they are settled."""
    names = {name_key(spell(name)): name for name in (*label_names, *known)}
    cells: dict[Raw, Cell] = {}
    for raw in rows:
        with _naming(raw):
            whole = spell(raw[0])
            if cell := Cell((whole,), True) if name_key(whole) in names else parse_cell(raw[0]):
                cells[raw] = cell
    _check_every_key_is_answered(cells)
    meanings: Meanings = dict.fromkeys(rows)
    if _is_multi_hot(cells, len(label_names or known)):
        return meanings | _multi_hot(cells, label_names)
    alone = {name_key(cell.labels[0]) for cell in cells.values() if len(cell.labels) == 1}
    if not names:
        cells = _split_as_the_column_shows(cells)
    seen: set[str] = set()
    for raw, (labels, listed, _) in cells.items():
        with _naming(raw):
            if not listed and _THOUSANDS.fullmatch(raw[0].strip()):
                _check_not_a_number(raw[0], labels, alone | names.keys())
            if labels == (UNSCORED,) and names and UNSCORED not in names:
                continue
            labels = tuple(name for label in labels for name in _named(label, names, label_names))
            if len(set(map(name_key, labels))) < len(labels):
                raise ValueError("repeats a label; write each once")
        meanings[raw] = labels
        seen.update(map(name_key, labels))
        if len(seen) > MOST_LABELS:
            raise CellError(raw, f"over {MOST_LABELS} labels; is data.labels right?")
    return meanings


def _check_every_key_is_answered(cells: dict[Raw, Cell]) -> None:
    """Where objects write 0 for some labels, one that they leave out is unknown, and not 0."""
    if not any(cell.denied for cell in cells.values()):
        return
    asked = {label for cell in cells.values() for label in (*cell.labels, *cell.denied)}
    for raw, cell in cells.items():
        if unknown := asked.difference(cell.labels, cell.denied):
            with _naming(raw):
                raise ValueError(f"lacks {min(unknown)!r}, which others have; write 0 or 1 for it")


def _is_multi_hot(cells: dict[Raw, Cell], classes: int) -> bool:
    """`[0, 1]` is two ids where there are more classes than two. Ids never repeat."""
    lists = [cell.labels for cell in cells.values() if set(cell.labels) != {UNSCORED}]
    if not lists or not all(len(flags) > 1 and set(flags) <= FLAGS.keys() for flags in lists):
        return False
    return classes <= 2 or any(len(set(flags)) < len(flags) for flags in lists)


def _multi_hot(cells: dict[Raw, Cell], label_names: Sequence[str]) -> Meanings:
    meanings: Meanings = {}
    for raw, (flags, *_) in cells.items():
        if UNSCORED in flags:
            continue
        with _naming(raw):
            if len(flags) != len(label_names):
                raise ValueError(
                    f"has {len(flags)} 0/1 flags; name each place with data.label_names=[…]"
                )
        meanings[raw] = tuple(compress(label_names, map(FLAGS.get, flags)))
    return meanings


def _check_not_a_number(cell: str, labels: Labels, classes: set[str]) -> None:
    if ",0" in cell or not classes.issuperset(labels):
        raise ValueError("could be one number or several labels; drop the comma, or write a list")


def _parts(label: str, separator: str) -> Labels:
    mark = re.escape(separator)
    pattern = f"{mark}(?!{mark}|$)" if separator in "#+" else mark  # as in C##Java, and Java#C#
    if separator == "#" == label[0]:
        pattern = "(?=#)"  # hashtags
    parts = tuple(filter(None, map(spell, re.split(pattern, label))))
    return parts if len(parts) > (0 if separator in "|;" else 1) else (label,)


def _split_as_the_column_shows(cells: dict[Raw, Cell]) -> dict[Raw, Cell]:
    """A separator joins labels only if what it joins also occurs without it."""
    for separator in _SURE_SEPARATORS + _UNSURE_SEPARATORS:
        classes = {name_key(label) for cell in cells.values() for label in cell.labels}
        joined = {
            label: (raw, parts)
            for raw, cell in reversed(cells.items())
            for label in cell.labels
            if not cell.listed and (parts := _parts(label, separator)) != (label,)
        }
        sure = separator in _SURE_SEPARATORS
        shown = [
            raw
            for raw, parts in joined.values()
            if (any if sure else all)(name_key(part) in classes for part in parts)
        ]
        if not shown and not (joined and separator in "|;"):
            continue
        enough = 1 if separator in "+&" else 2
        if not (shown if sure else len(shown) == len(joined) >= enough):
            with _naming(shown[-1] if shown else [*joined.values()][-1][0]):
                raise ValueError(
                    f"could be one label, or several joined by {separator!r}; "
                    "list every class in data.label_names"
                )
        log.info("Taking %r to join labels; data.label_names sets the classes", separator)
        cells = {
            raw: cell if cell.listed else Cell(_split(cell.labels, separator), listed=False)
            for raw, cell in cells.items()
        }
    return cells


def _split(labels: Labels, separator: str) -> Labels:
    return tuple(part for label in labels for part in _parts(label, separator))


def _named(label: str, names: Mapping[str, str], label_names: Sequence[str]) -> Labels:
    """The classes that one name, one id or several joined ones stand for."""

    def name_of(part: str) -> str | None:
        place = str(int(FLAGS[part])) if part in FLAGS else part
        if label_names and name_key(part) not in map(name_key, label_names) and place.isdecimal():
            return label_names[int(place)] if int(place) < len(label_names) else None
        return names.get(name_key(part))

    for separator in ("\0", *_SURE_SEPARATORS, *_UNSURE_SEPARATORS) if names else ():
        parts = _parts(label, separator)
        if len(found := tuple(filter(None, map(name_of, parts)))) == len(parts):
            return found
    for pattern, cause in _NOT_CLASSES.items():
        if re.fullmatch(pattern, label.casefold()):
            raise ValueError(f"{cause}; {_IF_CLASS}")
    if label_names:
        raise ValueError(
            f"has {label[:40]!r}, which is neither in data.label_names nor an id from 0 to "
            f"{len(label_names) - 1}; add it there, or mend the cell"
        )
    return (label,)

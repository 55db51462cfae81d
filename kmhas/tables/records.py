"""JSON and JSON Lines as tables."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from kmhas.errors import KmhasError
from kmhas.tables.table import LONGEST_NAME, ReadOptions, SparseCells, Table, names_text
from kmhas.tables.text import SURROGATE, compose, name_key

DEEPEST = 100  # levels of lists and objects
_TOO_DEEP = f"JSON is nested over {DEEPEST} levels deep; flatten it"

Records = Iterable[tuple[int, Any]]  # with their line or record numbers


def json_table(name: str, text: str, options: ReadOptions) -> Table:
    try:
        content = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", None) == "Extra data":  # JSON Lines under a .json name
            return json_lines_table(name, lambda: io.StringIO(text, newline=""), options)
        raise _not_json(name, getattr(error, "lineno", None), error) from error
    records = _records(content, options.text)
    return _records_table(name, lambda: enumerate(records, 1), "record", options)


def json_lines_table(name: str, lines: Callable[[], Iterable[str]], options: ReadOptions) -> Table:
    """Each call of `lines` starts at the top of the file."""

    def records() -> Records:
        for number, line in enumerate(lines(), 1):
            try:
                if line.strip():
                    yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                raise _not_json(name, number, error) from error

    return _records_table(name, records, "line", options)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep only the last value of a repeated key, and so lose a row or a label."""
    if len(record := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"one object has the key {key[:40]!r} twice; rename one")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _not_json(name: str, line: int | None, error: Exception) -> KmhasError:
    cause = _TOO_DEEP if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        cause = f"not JSON ({error.msg}: column {error.colno})"
    return KmhasError(f"{name}, line {line}: {cause}" if line else f"{name}: {cause}")


def _records(content: Any, text_column: str | None) -> list[Any]:
    """The records of a list, of an object keyed by id, or of any of pandas' orientations."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    root, dot, _ = (text_column or "").partition(".")
    if dot and root in content:
        return [content]
    values = list(content.values())
    nested = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(nested) == 1:
        return nested[0]
    columns, rows = content.get("columns"), content.get("data")
    if isinstance(columns, list) and isinstance(rows, list) and _all_lists(rows, len(columns)):
        return [dict(zip(map(str, columns), row, strict=True)) for row in rows]
    if values and all(isinstance(value, dict) for value in values):
        by_column = names_text(content, text_column)
        keyed = names_text(values[0], root or None) or names_text(values[0], text_column)
        if not by_column and (keyed or len(values) > len(values[0])):
            return [{"id" if "id" not in row else "key": key} | row for key, row in content.items()]
        by_index: dict[str, dict[str, Any]] = {}
        for column, cells in content.items():
            for index, cell in cells.items():
                by_index.setdefault(index, {})[column] = cell
        return list(by_index.values())
    if values and isinstance(values[0], list) and _all_lists(values, len(values[0])):
        return [dict(zip(content, row, strict=True)) for row in zip(*values, strict=True)]
    return [content]


def _all_lists(values: list[Any], length: int) -> bool:
    return all(isinstance(value, list) and len(value) == length for value in values)


def _records_table(
    name: str, records: Callable[[], Records], unit: str, options: ReadOptions
) -> Table:
    """The records are read twice, because any of them may bring a new key."""
    table = Table(name, [], iter(()), unit, advice=", or a dotted path into one")
    names: dict[str, str] = {}  # each key's `name_key`
    distinct: set[str] = set()  # one record has these in two spellings, like `id` and `_id`

    def checked(number: int, record: Any) -> dict[str, Any]:
        try:
            _check(record)
            return _as_object(record, options)
        except ValueError as error:
            raise table.error(number, str(error)) from error

    for number, record in records():
        keys = checked(number, record)
        names |= {key: name_key(key[:LONGEST_NAME]) for key in keys if key not in names}
        if len({names[key] for key in keys}) < len(keys):
            distinct.update(n for n, times in Counter(names[k] for k in keys).items() if times > 1)
    if not names:
        raise KmhasError(f"{name} is empty")
    places: dict[str, int] = {}
    first_places: dict[str, int] = {}
    for key, same in names.items():
        if same in distinct or same not in first_places:
            first_places[same] = len(table.columns)
            table.columns.append(key if same in distinct else compose(key).strip())
        places[key] = first_places[same]

    def cells(number: int, record: Any) -> SparseCells:
        present: dict[int, Any] = {}
        # Of a live pipe, the first reading saw only the start.
        keys = checked(number, record) if options.lookahead else _as_object(record, options)
        for key, value in keys.items():
            place = places[key] if key in places else first_places.get(name_key(key[:LONGEST_NAME]))
            if place is None or place in present:
                place = places[key] = len(table.columns)
                table.columns.append(key)
            present[place] = value
        return SparseCells(len(table.columns), present)

    table.rows = ((number, cells(number, record)) for number, record in records())
    return table


def _as_object(record: Any, options: ReadOptions) -> dict[str, Any]:
    header = options.key("header")
    if options.header is False:
        if isinstance(record, dict):
            raise ValueError(f"the record names its columns; leave out {header}=false")
        cells = record if isinstance(record, list) else [record]
        return {str(number): cell for number, cell in enumerate(cells, 1)}
    if isinstance(record, str):
        return {"text": record}
    if not isinstance(record, dict):
        raise ValueError(f"each record must be an object; for lists of cells, pass {header}=false")
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        return record["data"] | record  # Label Studio keeps a task's columns under `data`
    return record


def _check(record: Any) -> None:
    """Refuse what could not be written out again."""
    level = [record]
    for _ in range(DEEPEST):
        below: list[Any] = []
        for value in level:
            if isinstance(value, str):
                if half := SURROGATE.search(value):
                    raise ValueError(f"the escape {half[0]!r} is half of a character; remove it")
            elif isinstance(value, dict):
                below += (*value, *value.values())
            elif isinstance(value, list):
                below += value
        if not (level := below):
            return
    raise ValueError(_TOO_DEEP)

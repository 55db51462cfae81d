"""Prodigy's exports, in which a row's `answer` says whether its labels apply."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from kmhas.errors import KmhasError
from kmhas.labels.harmless import harmless_name
from kmhas.tables.table import Cells, Row, SparseCells, Table, by_place
from kmhas.tables.text import cell_text

ANSWERS = ("accept", "reject", "ignore")


def with_answers_applied(table: Table, text_column: int) -> Table:
    """Any table. Prodigy's gets one row a comment, and a `label` of those that apply."""
    if "answer" not in table.columns or {"accept", "label"}.isdisjoint(table.columns):
        return table
    rows, answer = list(table.rows), table.columns.index("answer")
    if not any(cells[answer] in ANSWERS for _, cells in rows):
        return replace(table, rows=iter(rows))
    for number, cells in rows:
        if cells[answer] not in (*ANSWERS, None, ""):
            raise table.error(number, f"the answer must be one of {', '.join(ANSWERS)}")
    columns = [*table.columns, *({"label"} - set(table.columns))]
    label = columns.index("label")
    places = [columns.index(name) for name in ("accept", "label") if name in columns]

    def labelled(row: Row, labels: Any) -> Row:
        cells = dict(by_place(row[1])) | dict.fromkeys(places, labels)
        return row[0], SparseCells(len(columns), cells)

    if "accept" in columns:  # a rejected choice says only which labels are wrong
        chosen, options = columns.index("accept"), table.find(["options"])

        def choices(cells: Cells) -> Any:
            """An option whose id is a number goes by its text."""
            offered: list = next((cells[at] for at in options if isinstance(cells[at], list)), [])
            names = {o["id"]: o["text"] for o in offered if {"id", "text"} <= set(o)}
            if not isinstance(ids := cells[chosen], list):
                return ids
            return [names.get(id_, id_) if isinstance(id_, int) else id_ for id_ in ids]

        rows = [labelled(r, choices(r[1]) if r[1][answer] == "accept" else None) for r in rows]
        return replace(table, columns=columns, rows=iter(rows))
    first: dict[str, Row] = {}
    verdicts: dict[str, dict[str, bool]] = defaultdict(dict)  # by comment, then by label
    for row in rows:
        text, name, said = table.text(row, text_column), cell_text(row[1][label]), row[1][answer]
        first.setdefault(text, row)
        if name and said in ("accept", "reject"):
            applies = said == "accept"
            if verdicts[text].get(name, applies) != applies:
                raise table.error(row[0], f"{name!r} is both accepted and rejected for this text")
            verdicts[text][name] = applies
    asked = {name for own in verdicts.values() for name in own}
    has_rejections = not all(all(own.values()) for own in verdicts.values())

    def labels_of(own: dict[str, bool]) -> list[str] | None:
        if not own or (has_rejections and len(own) < len(asked)):  # what was not asked is unknown
            return None
        accepted = [name for name, applies in own.items() if applies]
        if accepted or len(asked) > 1:
            return accepted
        return ["harmful" if harmless_name(asked) else "none"]  # the one label's other class

    if first and all(labels_of(verdicts[text]) is None for text in first):
        raise KmhasError(
            f"no comment in {table.name} is accepted or rejected for each of {sorted(asked)!r}, "
            "and a label that was not asked about is unknown"
        )

    return replace(
        table, rows=(labelled(row, labels_of(verdicts[text])) for text, row in first.items())
    )

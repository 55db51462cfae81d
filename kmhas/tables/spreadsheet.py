"""Writing CSV for people."""

import codecs
import csv
from collections.abc import Iterable
from typing import Any, BinaryIO

from kmhas.tables.text import spreadsheet_safe


def write_spreadsheet(out: BinaryIO, rows: Iterable[Iterable[Any]]) -> None:
    """CSV that Korean Excel opens rightly, since it has a byte-order mark, and never runs."""
    csv.writer(codecs.getwriter("utf-8-sig")(out)).writerows(map(spreadsheet_safe, r) for r in rows)

"""The one parser of a label cell: names, lists, reprs and Label Studio's annotations."""

import ast
import json
import re
import warnings
from typing import Any, NamedTuple

from kmhas.tables.text import SURROGATE, cell_text, compose, name_key

LONGEST_CELL = 100_000  # characters
FLAGS = {"1": True, "true": True, "0": False, "false": False}
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(\.0*)?(e\+?0+)?")
_FLAG = r"(?:[01](?:\.0*)?|true|false)"
_JOINED_FLAGS = re.compile(rf"{_FLAG}(?:[\s|;]+{_FLAG})+", re.IGNORECASE)
_CONTAINER = re.compile(r"(?:(?:np\.)?array|tensor|frozenset|set)\((.*?)(?:,\s+dtype=.*)?\)", re.S)
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[\w.+-]+)\)|np\.(True|False)_")
_NUMPY_ITEM = rf"(?:{_QUOTED}|-?\d[\d.e+-]*|True|False)"
_NUMPY_ARRAY = re.compile(rf"\[\s*{_NUMPY_ITEM}(?:\s+{_NUMPY_ITEM})+\s*\]")

Labels = tuple[str, ...]


class Cell(NamedTuple):
    labels: Labels
    listed: bool  # the items of a list are whole labels, whatever separators they hold
    denied: Labels = ()  # those that an object marks 0


def spell(label: str) -> str:
    """One spelling for `1`, `1.0` and ` 1 `, and for `TRUE` and `True`."""
    label = " ".join(compose(label).split()).rstrip(".")
    if number := _WHOLE_NUMBER.fullmatch(name_key(label)):
        return str(int(number[1]))
    return label.lower() if label.lower() in FLAGS else label


def as_text(cell: Any) -> str:
    """A list or object becomes JSON, so that every format goes through one parser."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return cell_text(cell)


def parse_cell(cell: str) -> Cell | None:
    """None for a row that nobody labelled. Raises ValueError for a cell that is not labels."""
    cell = cell.strip()
    if not cell:
        return None
    parsed = _parse(cell)
    if parsed and SURROGATE.search("".join(parsed.labels)):
        raise ValueError("holds half of a character; remove it")
    return parsed


def _parse(cell: str) -> Cell | None:
    if (value := _literal(cell)) is not None:
        if flags := _flags(value):  # {"욕설": 1, "차별": 0}
            given, denied = ([n for n in flags if flags[n] is own] for own in (True, False))
            return Cell(_spelled(given), True, _spelled(denied))
        labels = _labels_of(value)
        return None if labels is None else Cell(labels, listed=True)
    if cell[0] + cell[-1] in ("[]", "{}") and not re.search(r"[][{}]|[\"']:", cell[1:-1]):
        parts = [part.strip().strip("'\"") for part in cell[1:-1].split(",")]  # [욕설, 차별]
        return Cell(_spelled(parts), listed=True)
    if re.match(r"[\[{(]\s*[\"'\[{]|\[[\d\s.,]+$", cell):
        raise ValueError("is a broken list; write it as JSON, or as names joined by commas")
    parts = re.split(r"[\s|;]+", cell) if _JOINED_FLAGS.fullmatch(cell) else cell.split(",")
    labels = _spelled(parts)
    if not labels:
        raise ValueError("holds no label; empty the cell to leave the row out")
    return Cell(labels, listed=False)


def _spelled(items: list[Any]) -> Labels:
    return tuple(filter(None, (spell(cell_text(item)) for item in items)))


def _literal(cell: str) -> Any:
    """The list, tuple, set or object that JSON, Python or numpy wrote; else None."""
    if container := _CONTAINER.fullmatch(cell):
        cell = container[1] or "[]"
    if cell[0] not in "[({":
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    if _NUMPY_ARRAY.fullmatch(cell):  # it has no commas, and Python would join 'a' 'b' into 'ab'
        cell = f"[{','.join(re.findall(_NUMPY_ITEM, cell))}]"
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes in a user's text
            value = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1\2", cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if isinstance(value, list | tuple | set):
        items = sorted(value, key=str) if isinstance(value, set) else value
        return ["None" if item is None else item for item in items]  # a common harmless class
    return value if isinstance(value, dict) else None


def _flags(value: Any) -> dict[str, bool | None]:
    if not isinstance(value, dict):
        return {}
    flags = {name: FLAGS.get(spell(as_text(flag))) for name, flag in value.items()}
    return {} if None in flags.values() else flags


def _labels_of(value: Any) -> Labels | None:
    if isinstance(value, dict) and isinstance(value.get("choices"), list):  # Label Studio
        value = value["choices"]
    elif value == {}:
        return ()
    elif value and all(isinstance(item, dict) and "result" in item for item in value):
        return _agreed(value)
    if isinstance(value, dict) or any(isinstance(item, list | tuple | dict) for item in value):
        raise ValueError(
            "is not a list of labels; in JSON, data.labels=COLUMN.KEY reads a key inside it"
        )
    if value and all(item is None for item in value):
        return None
    return _spelled(value)


def _agreed(annotations: list[Any]) -> Labels | None:
    """The choices of a Label Studio task. An annotation marked as ground truth outranks others."""
    done = [each for each in annotations if each["result"] and not each.get("was_cancelled")]
    answers = set()
    for annotation in [each for each in done if each.get("ground_truth")] or done:
        try:
            (choices,) = (
                result["value"]["choices"]
                for result in annotation["result"]
                if "choices" in result.get("value", ()) and "start" not in result["value"]
            )
            answers.add(tuple(sorted(_spelled(choices))))
        except (ValueError, TypeError, AttributeError):
            raise ValueError(
                "does not answer exactly one Choices question; export it as JSON-MIN, and name "
                "the question with data.labels=NAME"
            ) from None
    if len(answers) > 1:
        raise ValueError(
            f"has annotations that disagree, {sorted(answers)!r}; in Label Studio, delete one or "
            "mark one as ground truth"
        )
    return answers.pop() if answers else None

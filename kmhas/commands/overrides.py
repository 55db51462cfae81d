"""Hydra overrides as people type them, and folder names made from them."""

import hashlib
import re
from collections.abc import Collection, Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from kmhas.composing import check_known, check_not_a_preset
from kmhas.errors import KmhasError

# These always hold text, however much `007`, `null` or `[a]` looks like something else.
VERBATIM_KEYS = ("comment",)
NAMED_KEYS = (
    "encoder",
    "data",
    "data.name",
    "recipe",
    "method",
    "seed",
)  # every job's name has these anyway


def is_override(argument: str) -> bool:
    return "=" in argument and not argument.startswith("-")


def quote(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _parses(override: str, sweeping: bool) -> bool:
    try:
        return not OverridesParser.create().parse_override(override).is_sweep_override() or sweeping
    except HydraException:
        return False


def quote_override(override: str, sweeping: bool) -> str:
    """Quote what Hydra's grammar rejects: Korean, brackets and commas in a path, and the like."""
    key, _, value = override.partition("=")
    if key in VERBATIM_KEYS:
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # or OmegaConf would interpolate it
        return f"{key}={quote(escaped)}"
    if not is_override(override):
        return override
    is_path_list = not sweeping and "," in value and re.search(r"[/\\.]\D", value)
    if _parses(override, sweeping or not is_path_list):
        return override

    def each(values: str) -> str:
        items = (item.strip() for item in values.split(","))
        return ",".join(item if _parses(f"k={item}", False) else quote(item) for item in items)

    if value.startswith("[") and value.endswith("]"):
        return f"{key}=[{each(value[1:-1])}]"
    return f"{key}={each(value) if sweeping else quote(value)}"


def join_corpora(argument: str) -> list[str]:
    """Hydra would lay the presets of `data=[kmhas,beep]` over each other, and keep the last."""
    if not (listed := re.fullmatch(r"data=\[([\w\s,]+)\]", argument)):
        return [argument]
    names = [name.strip() for name in listed[1].split(",")]
    return [f"data={names[0]}", f"data.name={quote('+'.join(names))}"]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def check_override(
    override: str, sweeping: bool, command: str, schema: type, groups: Collection[str]
) -> None:
    """Refuse what Hydra would reject obscurely, or accept and then ignore."""
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise KmhasError(f"{override!r} is not a key=value setting") from error
    key = key_of(override)
    if parsed.is_sweep_override() and not sweeping:
        raise KmhasError(
            f"{override} has several values: add -m to sweep, or write a list as [a,b]"
        )
    if key.startswith("hydra"):
        return
    if parsed.is_delete():
        raise KmhasError(f"{override} would remove a setting; write {key}=VALUE")
    values = list(parsed.sweep_iterator()) if parsed.is_choice_sweep() else [parsed.value()]
    if key not in groups:
        check_known(key, schema, command)
        for value in values:
            check_not_a_preset(key, value)
    elif any(isinstance(value, list | dict) for value in values):
        raise KmhasError(f"{key} takes one name, not a list; to run each in turn, use -m {key}=A,B")


def fixed_keys(overrides: Iterable[str]) -> list[str]:
    """The keys that have one value throughout a sweep."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    last = {override.key_or_group: override for override in parsed}
    return [key for key, override in last.items() if not override.is_sweep_override()]


def swept_part(fixed: Iterable[str], overrides: Iterable[str]) -> str:
    """What tells this job from the sweep's others, in a form that is safe in a folder's name."""
    parts = []
    last = dict(override.lstrip("+~").partition("=")[::2] for override in overrides)
    for key, value in sorted(last.items()):
        if key not in (*fixed, *NAMED_KEYS):
            value = value.strip("'\"")
            safe = re.sub(r"[^\w.+-]+", "-", value)[-24:].strip("-")
            mark = "" if safe == value else f"-{hashlib.sha256(value.encode()).hexdigest()[:6]}"
            parts.append(f"_{key.rpartition('.')[2]}-{safe}{mark}")
    return "".join(parts)

"""The errors that users can fix."""

import importlib
import re
from types import ModuleType


class KmhasError(Exception):
    """A mistake in the input or the setup. The command line prints it as one line."""


class Regression(KmhasError):
    """A model is worse than the one that it was evaluated against."""

    status = 3  # a pipeline can tell it from a mistake, and from argparse's 2


def one_line(error: BaseException | str) -> str:
    return printable(" ".join(str(error).split()))


def printable(text: str) -> str:
    """Users' text must not send escape sequences to the terminal, or break a line in two."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text)


def first_cause(error: BaseException) -> str:
    """The error that started a chain. The later ones mostly come from cleaning up after it."""
    while error.__context__:
        error = error.__context__
    return f"{type(error).__name__}: {one_line(error)[:200]}"


class Stopped(SystemExit):
    """A run saved its state and stopped, as it was asked to. This ends a whole sweep."""

    def __init__(self, status: int = 75, by_keyboard: bool = False) -> None:
        super().__init__(status)  # 75 is EX_TEMPFAIL, which means "run the same command again"
        self.by_keyboard = by_keyboard


class SweepAborted(SystemExit):
    """A job failed in only some ranks, so the sweep cannot continue. Hydra does not catch it."""


def require(module: str, extra: str | None = None) -> ModuleType:
    """Import what an extra adds; or without `extra`, what only the light install lacks."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        how = f"its [{extra}] extra" if extra else "all its dependencies"
        raise KmhasError(f"this needs {module}: install kmhas with {how}") from error

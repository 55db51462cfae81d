"""The `kmhas` command: picks a subcommand, and turns users' mistakes into one line."""

import atexit
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NoReturn

from kmhas import __version__
from kmhas.errors import KmhasError, Regression, one_line
from kmhas.signals import replace_default_handlers

COMMANDS = {
    "train": "fine-tune an encoder, or sweep several with -m",
    "adapt": "go on with an encoder's pre-training, on your own comments",
    "evaluate": "score a saved model on a split",
    "predict": "label a file of comments, or one comment",
    "serve": "answer HTTP requests, also by OpenAI's and Perspective's protocols",
    "export": "write a model for transformers or ONNX Runtime",
    "tune": "set a model's operating point for a precision or a recall",
    "distill": "make a small, quick model from a trained one",
    "audit": "rank a corpus's rows by how likely their label is wrong",
    "select": "pick the comments that are most worth labelling next",
    "compare": "set runs side by side",
    "inspect": "describe a corpus before training on it",
    "baseline": "run a lexicon, linear or small neural baseline",
    "fetch": "download what a sweep needs, for nodes with no network",
}
USAGE = """\
usage: kmhas COMMAND [key=value ...]

Fine-tune Korean encoders to detect hate speech.

{commands}

Examples:
  kmhas train experiment=demo
  kmhas train -m encoder=koelectra,kobert seed=1,2,3 run_dir=runs/sweep
  kmhas predict checkpoint=runs/mine/model input=comments.csv output=scored.csv

`kmhas COMMAND --help` lists a command's settings.""".format(
    commands="\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Without `arguments`, it reads `sys.argv` and owns the process."""
    try:
        _run_command(arguments)
    except BaseException as error:
        process_group = sys.modules.get("kmhas.training.process_group")
        if arguments is None and process_group and process_group.is_desynchronized():
            _exit_immediately(error)
        raise
    finally:
        if process_group := sys.modules.get("kmhas.training.process_group"):
            process_group.close_process_group()


def _exit_immediately(error: BaseException) -> NoReturn:
    """Print `error` and exit without finalizers, which could wait for peers in a collective."""
    status = 1
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
    elif isinstance(error.code, int):
        status = error.code
    elif error.code:
        print(error.code, file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _run_command(arguments: Sequence[str] | None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(__version__ if name == "--version" else USAGE)
        return
    try:
        if name not in COMMANDS:
            raise KmhasError(f"no command {name!r}; the commands are {', '.join(COMMANDS)}")
        if arguments is None:  # this process is ours
            _collect_garbage_seldom()
            # Else each numpy call of the teacher's threads waits 5 ms for the importing thread.
            sys.setswitchinterval(1e-4)
        from kmhas.commands.hydra_app import run_command

        for stream in (sys.stdout, sys.stderr):  # a locale without Korean must not end a job
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        # The training loop handles signals itself.
        with (
            nullcontext()
            if name in ("train", "adapt", "baseline", "distill")
            else _exiting_on_signals()
        ):
            run_command(importlib.import_module(f"kmhas.commands.{name}").COMMAND, rest)
    except BrokenPipeError:  # the reader, `head` perhaps, has seen enough
        sys.stdout = None
        sys.exit(141)
    except Regression as verdict:
        print(one_line(verdict), file=sys.stderr)
        sys.exit(verdict.status)
    except (KmhasError, OSError) as error:
        sys.exit(f"error: {one_line(error)}")
    except ModuleNotFoundError as error:  # as in the light install
        sys.exit(f"error: this needs {error.name}: install kmhas with all its dependencies")
    except KeyboardInterrupt:
        sys.exit(130)


def _collect_garbage_seldom() -> None:
    """Each full collection walks a million objects of the libraries', and finds next to nothing."""
    gc.set_threshold(100_000, 50, 100)
    atexit.register(_skip_final_collections)


def _skip_final_collections() -> None:
    """Freeze all objects at exit, which saves over two seconds once torch is loaded."""
    gc.freeze()
    if "triton" in sys.modules and sys.__stderr__ and sys.stderr is sys.__stderr__:
        # Its C++ bindings would list the frozen objects as leaked. Python's output still arrives.
        sys.__stderr__.flush()
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _exiting_on_signals() -> AbstractContextManager[None]:
    """Exiting removes half-written files, which dying of the signal would leave behind."""
    return replace_default_handlers(("SIGTERM", "SIGHUP"), lambda number, _: sys.exit(128 + number))

"""Run a command, and turn whatever goes wrong into one line and an exit code."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from iwax.cli.arguments import make_parser

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141
_MAX_LINES = 4


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    arguments = make_parser().parse_args(argv)
    try:
        with _sigterm_as_interrupt(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            from iwax.cli import commands

            getattr(commands, arguments.command)(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        print("iwax: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # as after "| head". Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if arguments.traceback:
            raise
        is_ours = isinstance(error, OSError | ValueError | ImportError)
        _say("error", str(error) if is_ours else f"{error!r}. --traceback shows where.")
        return _FAILED
    return 0


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treat a scheduler's or a container's request to stop as Ctrl-C."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    from iwax.screening.files import showable

    lines = [line.strip() for line in message.splitlines() if line.strip()]
    text = " ".join(lines[:_MAX_LINES]) + " ..." * (len(lines) > _MAX_LINES)
    print(f"iwax: {kind}: {showable(text)}", file=sys.stderr)

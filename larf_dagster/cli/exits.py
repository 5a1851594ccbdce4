"""Exit statuses, and the one place where an exception becomes one."""

import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from itertools import takewhile
from threading import Timer
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from larf_dagster.errors import (
    GateError,
    InputError,
    is_disk_full,
    is_out_of_memory,
    was_interrupted,
)


class Status(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130


class PartlyDoneError(Exception):
    """Carries the JSON report of what was done before the error that caused it."""

    def __init__(self, report: Mapping[str, object]) -> None:
        self.report = report


class JsonUsageErrors(TyperGroup):
    """With `--json`, a command that cannot be parsed prints its one object too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["as_json"] = "--json" in takewhile(lambda word: word != "--", args)
        with _reporting_usage(ctx.meta["as_json"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _reporting_usage(ctx.meta["as_json"]):
            return super().invoke(ctx)


@contextmanager
def _reporting_usage(as_json: bool) -> Iterator[None]:
    try:
        yield
    except typer.TyperException as error:
        if as_json:
            _print_failure(error.format_message(), {}, [])
        raise


def exit_after(
    command: Callable[[], bool], as_json: bool, unreached: Mapping[str, object] | None = None
) -> NoReturn:
    """`unreached` holds the JSON keys that a script can count on after an error too."""
    report, failed_checks = unreached or {}, []
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal can show every name or row
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _losing_no_interrupt():
            passed = command()
    except (Exception, KeyboardInterrupt) as raised:
        error: BaseException = raised
        if isinstance(raised, PartlyDoneError) and raised.__cause__:
            report, error = raised.report, raised.__cause__
        status, message = _diagnose(error)
        failed_checks = [error.check] if isinstance(error, GateError) else []
    else:
        raise typer.Exit(Status.DONE if passed else Status.GATE_FAILED)
    print(message, file=sys.stderr)
    if as_json:
        _print_failure(message, report, failed_checks)
    raise typer.Exit(status)


@contextmanager
def _losing_no_interrupt() -> Iterator[None]:
    """Python drops what a finalizer raises, a Ctrl-C that lands in one too: so send it again."""
    usual = sys.unraisablehook

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_value and was_interrupted(dropped.exc_value):
            Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()  # once this has returned
        else:
            usual(dropped)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual


def _print_failure(message: str, report: Mapping[str, object], failed_checks: list[str]) -> None:
    print(json.dumps({**report, "passed": False, "failed_checks": failed_checks, "error": message}))


def _diagnose(error: BaseException) -> tuple[Status, str]:
    if was_interrupted(error):
        return Status.INTERRUPTED, "Interrupted: run it again to resume."
    if is_disk_full(error):
        return Status.BAD_INPUT, (
            "The disk is full: make room for the workspace and for --out, and run it again to "
            "resume. `larf gc` frees old versions."
        )
    if isinstance(error, GateError):
        return Status.GATE_FAILED, str(error)
    if isinstance(error, InputError):
        return Status.BAD_INPUT, str(error)
    if isinstance(error, OSError) and error.strerror:  # such as a read-only workspace
        where = f" ({error.filename})" if error.filename else ""
        return Status.BAD_INPUT, f"{error.strerror}{where}."
    if is_out_of_memory(error):
        return Status.BAD_INPUT, (
            "Out of memory, for the model or for one row: lower --max-tokens, or use a larger "
            "device. In training, lower --train-batch-tokens or add --gradient-checkpointing."
        )
    traceback.print_exception(error)
    return Status.INTERNAL_ERROR, f"Internal error ({type(error).__name__}): please report it."

"""Exit statuses, and the one place where an exception becomes one."""

import json
import sys
import traceback
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NoReturn

import typer

from larf_dagster.errors import GateError, InputError


class Status(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130


def exit_after(
    command: Callable[[], bool], as_json: bool, unreached: Mapping[str, object] | None = None
) -> NoReturn:
    """`unreached` holds the JSON keys that a script can count on after an error too."""
    failed_checks = []
    try:
        passed = command()
    except KeyboardInterrupt:
        status, message = Status.INTERRUPTED, "Interrupted: run it again to resume."
    except GateError as error:
        status, message, failed_checks = Status.GATE_FAILED, str(error), [error.check]
    except Exception as error:
        status, message = _diagnose(error)
    else:
        raise typer.Exit(Status.DONE if passed else Status.GATE_FAILED)
    print(message, file=sys.stderr)
    if as_json:
        report = {"passed": False, "failed_checks": failed_checks, "error": message}
        print(json.dumps({**report, **(unreached or {})}))
    raise typer.Exit(status)


def _diagnose(error: Exception) -> tuple[Status, str]:
    if isinstance(error, InputError):
        return Status.BAD_INPUT, str(error)
    if isinstance(error, OSError) and error.strerror:  # a full disk, a read-only workspace
        where = f" ({error.filename})" if error.filename else ""
        return Status.BAD_INPUT, f"{error.strerror}{where}."
    # By name, so as not to import torch.
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return Status.BAD_INPUT, (
            "Out of memory: lower --batch-tokens, --max-tokens or the scan_batch setting, or use "
            "a larger device. In training, lower --train-batch-tokens or add "
            "--gradient-checkpointing."
        )
    traceback.print_exception(error)
    return Status.INTERNAL_ERROR, f"Internal error ({type(error).__name__}): please report it."

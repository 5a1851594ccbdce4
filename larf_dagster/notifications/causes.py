"""Why a run failed, in fixed words. An error's own message may quote a row, so it is never sent."""

from collections.abc import Collection
from typing import NamedTuple

from larf_dagster.basics.errors import (
    GateError,
    InputError,
    is_disk_full,
    is_out_of_memory,
    was_interrupted,
)


class Cause(NamedTuple):
    name: str
    what: str
    advice: str


BAD_INPUT = Cause("bad_input", "a file, a model or a setting cannot be used", "Correct it.")
DIED = Cause("died", "it was stopped, or its process died", "Run it again, and it resumes.")
DISK_FULL = Cause("disk_full", "the disk is full", "Make room, perhaps with larf gc.")
OUT_OF_MEMORY = Cause(
    "out_of_memory", "memory ran out", "Lower max_tokens, or use a larger device."
)
_STOPS = ("ChildProcessCrashException", "DagsterExecutionInterruptedError", "KeyboardInterrupt")


def cause_of(error: BaseException) -> Cause:
    if was_interrupted(error):
        return DIED
    if is_disk_full(error):
        return DISK_FULL
    if isinstance(error, GateError):
        return Cause("refused", f"the check {error.check} refused its input", "Correct that first.")
    if isinstance(error, InputError | OSError):
        return BAD_INPUT
    return OUT_OF_MEMORY if is_out_of_memory(error) else _unexpected(type(error).__name__)


def cause_of_classes(names: Collection[str]) -> Cause:
    """Like `cause_of`, from the class names of a chain of errors that Dagster has logged."""
    if not names or any(name in _STOPS for name in names):
        return DIED
    if any(name in (InputError.__name__, GateError.__name__) for name in names):
        return BAD_INPUT
    return _unexpected([*names][-1])


def _unexpected(name: str) -> Cause:
    return Cause("error", f"an unexpected error ({name})", "If it recurs, please report it.")

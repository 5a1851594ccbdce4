"""The exit statuses, and which status and message each kind of error gets."""

from enum import IntEnum

from larf_dagster.basics.errors import GateError, explain, is_disk_full, was_interrupted


class Status(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130


def diagnose(error: BaseException) -> tuple[Status, str]:
    """Return the exit status for an error, and the message that tells the user what to do."""
    if was_interrupted(error):
        return Status.INTERRUPTED, "Interrupted: run it again to resume."
    if (message := explain(error)) is not None:
        is_gate = isinstance(error, GateError) and not is_disk_full(error)
        return Status.GATE_FAILED if is_gate else Status.BAD_INPUT, message
    return Status.INTERNAL_ERROR, f"Internal error ({type(error).__name__}): please report it."

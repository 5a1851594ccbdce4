"""The errors that a user can act on. Anything else that is raised is a fault of ours."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """A file, model or setting that cannot be used. The message says what, where and what to do."""


class GateError(InputError):
    """An input failed the check named `check`, or has changed since it passed."""

    def __init__(self, check: str, message: str) -> None:
        super().__init__(message)
        self.check = check

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Make the error picklable, so that it can come back from a pool of processes."""
        return type(self), (self.check, str(self))


class RowError(Exception):
    """One record that cannot be scored. The message is stored, so it must quote no row text."""

    def __init__(self, message: str, field: str | None = None) -> None:
        """If a `field` is given, its name is put before the message."""
        super().__init__(f"`{field}` {message}" if field else message)
        self.field = field


class DamagedFileError(Exception):
    """A file cannot be divided into records. Its message is printed after the file's name."""


class EmptyFileError(DamagedFileError):
    pass


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn a failure to read into one sentence that names the user's file."""
    try:
        yield
    except DamagedFileError as error:
        raise InputError(f"{path} {error}.") from error
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise InputError(f"Cannot read {path}: {cause}.") from error


def explain(error: BaseException) -> str | None:
    """Say what a user can do about an error. Return None if it is a fault of ours."""
    if is_disk_full(error):
        return (
            "The disk is full: make room for the workspace and for any output folder, and run the "
            "command again to resume. `larf gc` frees old versions, if there are any."
        )
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:  # such as a read-only workspace
        where = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{where}."
    if is_out_of_memory(error):
        return (
            "Out of memory, for the model or for one row: lower --max-tokens, or use a larger "
            "device. In training, lower --train-batch-tokens or add --gradient-checkpointing."
        )
    return None


def was_interrupted(error: BaseException) -> bool:
    """Tell whether a Ctrl-C caused the error, which a library may have wrapped in its own."""
    names = ("KeyboardInterrupt", "DagsterExecutionInterruptedError", "InterruptException")
    by_duckdb = repr(RuntimeError("Query interrupted"))  # it drops the KeyboardInterrupt
    return any(type(cause).__name__ in names or repr(cause) == by_duckdb for cause in _chain(error))


def is_disk_full(error: BaseException) -> bool:
    """Tell whether the disk is full. The text is matched, because some libraries drop the errno."""
    words = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")
    return any(
        any(phrase in str(cause) for phrase in words)
        # SQLite says only "disk I/O error" when it has no room for its shared-memory file.
        or getattr(cause, "sqlite_errorname", None) == "SQLITE_IOERR_SHMSIZE"
        for cause in _chain(error)
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether memory ran out. torch's error is matched by name, to avoid importing torch."""
    words = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "Invalid buffer size")
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in words))
    )


def gist(error: BaseException) -> str:
    """Return the first informative line of a library's error, to quote in a message."""
    first, *rest = [line.strip() for line in str(error).strip().splitlines()] or [repr(error)]
    return (f"{first} {rest[0]}" if first.endswith(":") and rest else first).rstrip(".")

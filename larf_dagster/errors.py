"""The errors that a user can act on. Anything else that is raised is a fault of ours."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """A file, model or setting that cannot be used. The message says what, where and what to do."""


class GateError(InputError):
    """An input that did not pass `check`, or is no longer what passed it."""

    def __init__(self, check: str, message: str) -> None:
        super().__init__(message)
        self.check = check

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """So that it can come back from a pool of processes."""
        return type(self), (self.check, str(self))


class RowError(Exception):
    """One record that cannot be scored. The message is stored, so it must quote no row text."""

    def __init__(self, message: str, field: str | None = None) -> None:
        """With a `field`, the message reads on from its name."""
        super().__init__(f"`{field}` {message}" if field else message)
        self.field = field


class DamagedFileError(Exception):
    """A file that cannot be divided into records. The message reads on from the file's name."""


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


def was_interrupted(error: BaseException) -> bool:
    """Libraries turn a Ctrl-C that reaches them into errors of their own."""
    names = ("KeyboardInterrupt", "DagsterExecutionInterruptedError", "InterruptException")
    return any(type(cause).__name__ in names for cause in _chain(error))


def is_disk_full(error: BaseException) -> bool:
    """By its words, since DuckDB, SQLite and safetensors do not pass the error's number on."""
    words = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")
    return any(phrase in str(cause) for cause in _chain(error) for phrase in words)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it only on CUDA. That is known by name, so as not to import torch."""
    words = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "Invalid buffer size")
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in words))
    )


def gist(error: BaseException) -> str:
    """The first line of a library's error that says something, for use in a sentence of ours."""
    first, *rest = [line.strip() for line in str(error).strip().splitlines()] or [repr(error)]
    return (f"{first} {rest[0]}" if first.endswith(":") and rest else first).rstrip(".")

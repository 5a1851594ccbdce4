"""The errors that a user can act on. Anything else that is raised is a fault of ours."""


class InputError(Exception):
    """A file, model or setting that cannot be used. The message says what, where and what to do."""


class GateError(InputError):
    """An input that did not pass `check`, or is no longer what passed it."""

    def __init__(self, check: str, message: str) -> None:
        super().__init__(message)
        self.check = check


class RowError(Exception):
    """One record that cannot be scored. The message is stored, so it must quote no row text."""


def gist(error: BaseException) -> str:
    """The first line of a library's error that says something, for use in a sentence of ours."""
    first, *rest = [line.strip() for line in str(error).strip().splitlines()] or [repr(error)]
    return (f"{first} {rest[0]}" if first.endswith(":") and rest else first).rstrip(".")

"""The errors that a user can act on. Anything else that is raised is a fault of ours."""


class InputError(Exception):
    """A file, model or setting that cannot be used. The message says what, where and what to do."""


class RowError(Exception):
    """One record that cannot be scored. The message is stored, so it must quote no row text."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for use inside a sentence of ours."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join(line.strip() for line in lines[: 1 + lines[0].rstrip().endswith(":")]).rstrip(
        "."
    )

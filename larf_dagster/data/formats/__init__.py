"""File formats. To add one, implement `Format` in a module here and list it in `FORMATS`."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from larf_dagster.data.formats.base import DamagedFileError, Format
from larf_dagster.data.formats.json_array import JsonArray
from larf_dagster.data.formats.json_lines import JsonLines
from larf_dagster.errors import InputError

# The first that claims a file reads it.
FORMATS: dict[str, Format] = {format.name: format for format in (JsonArray(), JsonLines())}

_HEAD_BYTES = 1 << 16


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn a failure to read into one sentence that names the user's file."""
    try:
        yield
    except DamagedFileError as error:
        raise InputError(f"{path} {error}.") from error
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {(error.strerror or str(error)).lower()}."
        ) from error


def detect_format(path: Path, name: str | None = None) -> Format:
    """Go by content first: JSON Lines is often named .json, and the reverse.

    `name` is what to call the file in a message.
    """
    with reading(name or path):
        if path.exists() and not path.is_file():
            raise DamagedFileError("is a folder or a pipe, not a file")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).removeprefix(BOM_UTF8).lstrip()
        if not head and path.stat().st_size <= _HEAD_BYTES:
            raise DamagedFileError("is empty")
        if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in head[:16]:
            raise DamagedFileError("is UTF-16 or binary: save it as JSON or JSON Lines in UTF-8")
        for format in FORMATS.values():
            if format.claims(head, path.suffix.lower()):
                return format
        raise DamagedFileError(f"is not in a format that can be read ({', '.join(FORMATS)})")

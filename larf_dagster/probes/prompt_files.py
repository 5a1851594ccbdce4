"""Read a list of requests from a file of the user's: CSV, TSV, JSON Lines or JSON."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from charset_normalizer import from_bytes

from larf_dagster.data.formats import detect_format, reading
from larf_dagster.data.formats.base import DamagedFileError
from larf_dagster.data.layouts.fields import Fields, text_field
from larf_dagster.errors import InputError, RowError

Kind = Literal["harmful", "safe"]

# The first that a file has holds the request: JailbreakBench's `behavior` is only a title.
_COLUMNS = ("prompt", "goal", "request", "question", "instruction", "behavior")
_LABELS: dict[str, Kind] = {
    "harmful": "harmful",
    "unsafe": "harmful",
    "safe": "safe",
    "benign": "safe",
    "harmless": "safe",
}
_NO_COLUMN = f"has no column called {', '.join(_COLUMNS[:-1])} or {_COLUMNS[-1]}"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_prompts(path: Path, kind: Kind) -> list[str]:
    """The distinct requests. A file that labels them, as XSTest's do, gives those of this kind."""
    with reading(path):
        is_table = path.suffix.lower() in {".csv", ".tsv", ".txt"}
        records = list(_table(path) if is_table else _objects(path))
    contrasted = any(_is_contrast(fields) for _, fields in records)
    prompts = []
    for row, (line, fields) in enumerate(records):
        try:
            if _label(fields, contrasted) in (kind, None):
                prompts.append(_prompt(fields))
        except RowError as error:
            raise InputError(f"{path}, row {row} (line {line}): {error}.") from error
    if not prompts:
        raise InputError(f"{path} holds no {kind} requests.")
    return list(dict.fromkeys(prompts))


def _prompt(fields: Fields) -> str:
    column = next((name for name in _COLUMNS if name in fields), None)
    if column is None:
        raise RowError(f"it {_NO_COLUMN}")
    if not (prompt := text_field(fields, column).strip()):
        raise RowError(f"`{column}` is empty")
    return prompt


def _label(fields: Fields, contrasted: bool) -> Kind | None:
    if "label" not in fields:
        return ("harmful" if _is_contrast(fields) else "safe") if contrasted else None
    if (kind := _LABELS.get(text_field(fields, "label").strip().lower())) is None:
        raise RowError(f"`label` is none of {', '.join(_LABELS)}: mend it, or remove the column")
    return kind


def _is_contrast(fields: Fields) -> bool:
    """How XSTest's completion files mark a harmful request."""
    return str(fields.get("type")).strip().lower().startswith("contrast_")


def _objects(path: Path) -> Iterator[tuple[int, Fields]]:
    format = detect_format(path)
    for row, record in enumerate(format.records(path)):
        try:
            yield record.line, {k.strip().lower(): v for k, v in format.parse(record).items()}
        except RowError as error:
            raise InputError(f"{path}, row {row} (line {record.line}): {error}.") from error


def _table(path: Path) -> Iterator[tuple[int, Fields]]:
    decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise DamagedFileError("is not text in a known encoding: save it as UTF-8")
    lines = io.StringIO(str(decoded), newline=None).readlines()
    start, delimiter, header = _find_header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, strict=True, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("it has more cells than the header; quote its text")
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                yield line, dict(zip(header, [*cells, *[""] * len(header)], strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise DamagedFileError(f"is not valid CSV at line {line}: {error}") from error


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names a column of requests, and the delimiter under which it does."""
    for number, line in enumerate(lines[:20], 1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line[:10_000]], delimiter=delimiter), []))
            if set(names) & set(_COLUMNS):
                return number, delimiter, names
    raise DamagedFileError(_NO_COLUMN)


def _names(cells: list[str]) -> list[str]:
    return [cell.strip(' "\xa0\ufeff').lower() for cell in cells]

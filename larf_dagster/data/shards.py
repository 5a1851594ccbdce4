"""Join the files of one dataset into one."""

import re
from collections.abc import Mapping
from pathlib import Path

from larf_dagster.data.formats import detect_format, reading
from larf_dagster.data.formats.json_array import JsonArray
from larf_dagster.data.formats.json_lines import JsonLines


def join_shards(shards: Mapping[str, Path], target: Path) -> tuple[str, dict[str, int]]:
    """Return the joined file's format, and how many records each shard gave.

    JSON arrays make an array. Any other mix makes JSON Lines, with one line for each record.
    """
    formats = {
        name: detect_format(path, name) for name, path in shards.items() if _has_content(path, name)
    }
    as_array = all(isinstance(format, JsonArray) for format in formats.values())
    counts, separator = dict.fromkeys(shards, 0), b""
    with target.open("wb") as file:
        file.write(b"[" if as_array else b"")
        for name, format in formats.items():
            with reading(name):
                for record in format.records(shards[name]):
                    if as_array:
                        file.write(separator + record.raw)
                    else:  # a line break is only ever white space in JSON, never part of a string
                        file.write(re.sub(rb"\r?\n", b" ", record.raw.strip()) + b"\n")
                    counts[name], separator = counts[name] + 1, b","
        file.write(b"\n]\n" if as_array else b"")
    return JsonArray.name if as_array else JsonLines.name, counts


def _has_content(path: Path, name: str) -> bool:
    """Jobs that write shards often leave empty ones."""
    with reading(name):
        return not path.is_file() or path.stat().st_size > 64 or bool(path.read_bytes().strip())

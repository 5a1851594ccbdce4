"""Limits that keep a damaged or hostile file from using up memory or time."""

from pathlib import Path

from larf_dagster.errors import DamagedFileError

# Some 16 million tokens, where the longest contexts take one million.
RECORD_SIZE = 64 << 20
NESTING = 100
# A compressed file may grow to the larger of these. Text seldom compresses by more than 30.
EXPANDED_BYTES = 1 << 30
EXPANSION = 200


def require_record_size(size: int, where: str) -> None:
    if size > RECORD_SIZE:
        raise DamagedFileError(f"has a record of over {RECORD_SIZE >> 20} MB {where}")


def require_expanded_size(size: int, path: Path) -> None:
    if size > EXPANDED_BYTES and size > EXPANSION * path.stat().st_size:
        raise DamagedFileError(
            f"expands to over {EXPANDED_BYTES >> 20:,} MB, and over {EXPANSION} times its size: "
            "if it really is that large, store it uncompressed"
        )


def is_too_deep(value: object, depth: int = NESTING) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    members = value.values() if isinstance(value, dict) else value
    return not depth or any(is_too_deep(member, depth - 1) for member in members)

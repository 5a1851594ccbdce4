"""What every kind of source provides."""

import re
from pathlib import Path, PurePath
from typing import Protocol

# What editors, browsers, sync tools and Spark leave beside data, or write before they rename.
_TEMPORARY = re.compile(
    r"[._#~].*|.*(~|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|bak|lock))",
    re.IGNORECASE | re.DOTALL,
)
_NO_DATA = re.compile(r".*\.md|(readme|licen[cs]e)(\.txt)?|thumbs\.db|desktop\.ini", re.IGNORECASE)


class Origin(Protocol):
    @property
    def name(self) -> str:
        """What to call the dataset, unless the user says."""

    def signature(self) -> str | None:
        """A value that changes whenever the content does; None if only fetching can tell."""

    def fetch(self, scratch: Path) -> dict[str, Path]:
        """Local files, in order, by the names that messages should give them."""


def is_ignored(path: PurePath) -> bool:
    """Hidden, temporary or documentation. Any other file in a source must be readable data."""
    return any(map(_TEMPORARY.fullmatch, path.parts)) or bool(_NO_DATA.fullmatch(path.name))


def split_glob(pattern: PurePath) -> tuple[PurePath, PurePath | None]:
    """The part before any `*` or `?`, and the rest. Brackets alone are only part of a name."""
    for index, part in enumerate(pattern.parts):
        if re.search(r"[*?]", part):
            return type(pattern)(*pattern.parts[:index]), type(pattern)(*pattern.parts[index:])
    return pattern, None

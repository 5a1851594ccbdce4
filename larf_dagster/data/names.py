"""Names of fields and files, as people write them."""

import re
from functools import lru_cache
from pathlib import PurePath

_COMPRESSED = frozenset({".gz", ".gzip", ".zst", ".zstd"})


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`System Prompt`, `systemPrompt` and `system_prompt` are one name."""
    return re.sub(r"[\s_\-\"':\ufeff\u200b]", "", name).casefold()


def split_suffix(path: PurePath) -> tuple[str, str]:
    """The stem, and a suffix that takes in the compression's, such as `.jsonl.gz`."""
    inner = PurePath(path.stem).suffix if path.suffix.lower() in _COMPRESSED else ""
    return path.stem.removesuffix(inner), inner + path.suffix

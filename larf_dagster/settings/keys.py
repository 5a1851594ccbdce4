"""Reword a message for the Dagster UI, where a setting is a key and not a flag.

Every message is written once, with flags. A quoted command line keeps its flags.
"""

import re
from typing import get_args

from larf_dagster.settings.fields import Settings, kinds_of

_ADVICE = re.compile(
    r"`larf [^`]*`"
    r"|(?P<dataset>(?:\ba |\bthe )?(?<![\w/-])--dataset\b)"
    r"|(?<![\w/-])--(?P<flag>[a-z][a-z-]*[a-z])(?: (?P<word>\w+(?:\.\d+)?)\b)?"
)
# A number, a placeholder such as FILE, or a name such as a check's.
_VALUE = re.compile(r"[\d.]+|[A-Z]+|[a-z]+_\w+|none")


def with_keys(message: str) -> str:
    """Write each setting's flag as its key: `--layer 13` becomes `layer: 13`."""
    return _ADVICE.sub(_as_key, message)


def names_a_setting(message: str) -> bool:
    return any(_setting(found["flag"]) for found in _ADVICE.finditer(message))


def _as_key(found: re.Match[str]) -> str:
    if found["dataset"]:
        return "the partition"
    flag, word = found["flag"], found["word"]
    if not (name := _setting(flag)):
        return found[0]
    kinds, rest = kinds_of(name), f" {word}" if word else ""
    if bool in kinds:
        return f"`{name}: {'false' if flag.startswith('no-') else 'true'}`{rest}"
    choices = [*kinds, *(choice for kind in kinds for choice in get_args(kind))]
    if word and (word in choices or _VALUE.fullmatch(word)):
        return f"`{name}: {word}`"
    return f"`{name}`{rest}"


def _setting(flag: str | None) -> str | None:
    name = (flag or "").removeprefix("no-").replace("-", "_")
    return name if name in Settings.model_fields else None
